#include "faiss_ext/runtime/fork.h"

#include <faiss/impl/AuxIndexStructures.h>
#include <omp.h>
#include <pthread.h>

#include <atomic>
#include <memory>

#include "faiss_aps/maintenance.h"
#include "faiss_ext/runtime/background.h"
#include "faiss_ext/runtime/lock.h"

namespace faiss_aps {
namespace {

// Each side counts itself in before it looks at the other, so they are never both let through.
std::atomic<int> writes = 0;
std::atomic<int> pauses = 0;
std::atomic<int> stills = 0;  // pauses that have found no write under way
thread_local int own_writes = 0;
thread_local int own_pauses = 0;

std::atomic<uint32_t> generation = 0;
std::atomic<uint32_t> forks = 0;

void count_down(std::atomic<int>& count) {
  --count;
  count.notify_all();
}

void before_fork() {
  pause_writes();
  // GNU's OpenMP would wait in the child for the threads that it kept. This ends them.
  omp_pause_resource_all(omp_pause_soft);
  Mutex::lock_all();
  ++forks;
}

void after_fork() {
  Mutex::unlock_all();
  resume_writes();
}

void in_child() {
  ++generation;
  writes = own_writes;
  stills = pauses = own_pauses;
  Background::forget_other_threads();
  std::construct_at(&faiss::InterruptCallback::lock);  // A stock search may have held it.
  after_fork();
}

}  // namespace

void watch_forks() {
  // LLVM's OpenMP installs handlers when it starts. Ours must come later, and so run first.
  [[maybe_unused]] static const int once =
      (omp_get_max_threads(), pthread_atfork(before_fork, after_fork, in_child));
}

uint32_t process_generation() { return generation.load(std::memory_order_relaxed); }
uint32_t fork_count() { return forks; }

void begin_write(bool nested) {
  std::atomic<int>& barrier = nested ? stills : pauses;
  for (++writes; barrier > 0 && own_pauses == 0 && own_writes == 0; ++writes) {
    count_down(writes);
    for (int seen = barrier; seen > 0; seen = barrier) barrier.wait(seen);
  }
  ++own_writes;
}

void end_write() {
  --own_writes;
  count_down(writes);
}

void pause_writes() {
  pause_background();  // First, as a write may be waiting for a worker to end.
  ++own_pauses;
  ++pauses;
  for (++stills; writes > own_writes; ++stills) {
    count_down(stills);
    for (int seen = writes; seen > own_writes; seen = writes) writes.wait(seen);
  }
}

void resume_writes() {
  if (own_pauses == 0) return;
  --own_pauses;
  count_down(stills);
  count_down(pauses);
  resume_background();
}

}  // namespace faiss_aps
