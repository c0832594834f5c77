// Measures what scanning and routing cost on this machine, with the index's own code and data.
#pragma once

#include <string>

#include "faiss_aps/maintenance.h"
#include "faiss_ext/store/list_store.h"

namespace faiss_aps::maintenance {

/// Takes some milliseconds. The index must hold vectors.
LatencyTable profile(const ListStore& store);

/// Differs between machines on which a profile would.
std::string hardware_name();

}  // namespace faiss_aps::maintenance
