#pragma once

#include <algorithm>
#include <memory>

#include "faiss_ext/store/list_store.h"
#include "faiss_ext/store/originals.h"

namespace faiss_aps {

/// A stored vector's original if there is one, and otherwise what its code stands for.
inline const float* best_vector(const ListStore& store, const Originals* originals,
                                const ListView& view, size_t offset, float* buffer) {
  const float* x = originals != nullptr ? originals->get(view.ids[offset], buffer) : nullptr;
  return x != nullptr ? x : store.codec().decode(view, offset, buffer);
}

/// The same, always written to `out`.
inline void copy_best_vector(const ListStore& store, const Originals* originals,
                             const ListView& view, size_t offset, float* out) {
  const float* x = best_vector(store, originals, view, offset, out);
  if (x != out) std::copy_n(x, store.centroids().d(), out);
}

/// A reader whose estimates are the codes' keys, and whose keys are the originals'. Its standard
/// errors are right only in proportion: calibration finds their scale.
std::unique_ptr<ListReader> make_reranking_reader(const ListStore& store,
                                                  const Originals& originals);

}  // namespace faiss_aps
