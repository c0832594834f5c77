// Python shows one object for an index and its wrappers. These find the layer that a call is for.
#pragma once

#include <faiss/IndexIVF.h>
#include <faiss_aps/maintenance.h>

namespace faiss_aps::python {

/// What an id map, a transform, a refinement or an IndexMaintained wraps. Otherwise null.
faiss::Index* inside(faiss::Index& index);

/// The outermost layer of that type, or null.
template <class Layer>
Layer* find_layer(faiss::Index& index) {
  for (faiss::Index* at = &index; at != nullptr; at = inside(*at)) {
    if (auto* layer = dynamic_cast<Layer*>(at)) return layer;
  }
  return nullptr;
}

bool takes_target(faiss::Index& index);

/// These raise AttributeError if there is none.
faiss::IndexIVF& ivf_in(faiss::Index& index);
Adaptive& settings_in(faiss::Index& index);
IndexMaintained& maintained_in(faiss::Index& index);

}  // namespace faiss_aps::python
