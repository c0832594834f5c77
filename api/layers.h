// Finds one layer of an index that has wrappers round it. This follows a single chain, which ends
// at shards and goes on through an IndexMaintained. For the indexes in all shards, see wrappers.h.
#pragma once

#include <faiss/Index.h>

namespace faiss_aps {

/// What an id map, a transform, a refinement or an IndexMaintained wraps. Otherwise null.
faiss::Index* inside(const faiss::Index& index);

/// The outermost layer of that type, or null.
template <class Layer>
Layer* find_layer(const faiss::Index& index) {
  for (auto* at = const_cast<faiss::Index*>(&index); at != nullptr; at = inside(*at)) {
    if (auto* layer = dynamic_cast<Layer*>(at)) return layer;
  }
  return nullptr;
}

/// Whether one of the layers is of our classes.
bool takes_target(const faiss::Index& index);

}  // namespace faiss_aps
