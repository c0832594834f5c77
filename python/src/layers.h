// Python shows one object for an index and its wrappers. These find the layer that a call is for.
#pragma once

#include <faiss/IndexIVF.h>
#include <faiss_aps/maintenance.h>

#include "api/wrappers.h"

namespace faiss_aps::python {

/// These raise AttributeError if there is none.
faiss::IndexIVF& ivf_in(faiss::Index& index);
Adaptive& settings_in(faiss::Index& index);
IndexMaintained& maintained_in(faiss::Index& index);

}  // namespace faiss_aps::python
