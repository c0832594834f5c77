// The walk through FAISS's wrappers and shards, to the indexes inside them.
#pragma once

#include <absl/functional/function_ref.h>
#include <faiss/IndexPreTransform.h>

#include <vector>

#include "faiss_aps/maintenance.h"

namespace faiss_aps {

/// Where a wrapper holds its index. Shards and an IndexMaintained are not such wrappers.
struct Link {
  faiss::Index** slot = nullptr;  ///< null if it wraps nothing
  bool owned = false;
};
Link link_in(const faiss::Index& index);

/// What a wrapper or an IndexMaintained holds. Otherwise null.
faiss::Index* inside(const faiss::Index& index);

/// The outermost layer of that type, or null. The search ends at shards.
template <class Layer>
Layer* find_layer(const faiss::Index& index) {
  for (auto* at = const_cast<faiss::Index*>(&index); at != nullptr; at = inside(*at)) {
    if (auto* layer = dynamic_cast<Layer*>(at)) return layer;
  }
  return nullptr;
}

/// The settings of the layer that takes a recall target, or null.
Adaptive* adaptive_in(const faiss::Index& index);

/// An index that is none of FAISS's wrappers. An IndexMaintained is one leaf, with its IVF index.
struct Leaf {
  faiss::Index* index;
  faiss::Index** slot;             ///< where its owner holds it; null if it cannot be replaced
  faiss::Index* id_map = nullptr;  ///< the innermost around it
  std::vector<const faiss::IndexPreTransform*> transforms;  ///< outermost first

  IndexMaintained* maintained() const { return dynamic_cast<IndexMaintained*>(index); }
  Adaptive* adaptive() const { return adaptive_in(*index); }

  /// The vectors as the leaf gets them: `x` itself, or the contents of `buffer`.
  const float* transform(idx_t n, const float* x, std::vector<float>& buffer) const;

  /// Whether neighbours after the transforms can differ from those that the user means.
  bool loses_neighbours() const;

  /// These take the locks of an IndexMaintained: see Maintainer. Other indexes leave that to the
  /// user.
  void exclusively(absl::FunctionRef<void()> work) const;
  void among_readers(absl::FunctionRef<void()> work) const;
  void under_writer_lock(absl::FunctionRef<void()> work) const;
};

/// Throws if a refinement gets its candidates through a transform that loses neighbours, as no
/// recall target can then be met.
void check_refinement(const faiss::Index& index);

/// In a fixed order. `root` is the slot of the outermost index.
std::vector<Leaf> replaceable_leaves(faiss::Index*& root);

/// For reading: the slots must not be used.
std::vector<Leaf> leaves_of(const faiss::Index* root);

}  // namespace faiss_aps
