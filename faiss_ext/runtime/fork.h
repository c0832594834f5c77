// Makes fork() safe with no setting. It waits for the writes that are under way, and not for
// searches, so the child gets each index whole and each lock free.
#pragma once

#include <cstdint>

namespace faiss_aps {

/// Installs the handlers, once. Call it before the first use of OpenMP.
void watch_forks();

/// Differs between a process and its children.
uint32_t process_generation();
/// The forks that this process and its ancestors have made. Each may have shared open files.
uint32_t fork_count();

/// These bracket a write. A `nested` one is by a thread that holds a lock, which a write under way
/// may be waiting for, so it is held back only once there is none.
void begin_write(bool nested);
void end_write();

/// The waiting that fork() does, for a host that must first let go of a lock of its own, as Python
/// must of its GIL. Pauses nest.
void pause_writes();
void resume_writes();

}  // namespace faiss_aps
