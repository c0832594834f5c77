// Finds the indexes inside FAISS's wrappers and shards. To find a wrapper itself, see layers.h.
#pragma once

#include <absl/functional/function_ref.h>
#include <faiss/IndexPreTransform.h>

#include <vector>

#include "faiss_aps/maintenance.h"

namespace faiss_aps {

/// An index that is none of FAISS's wrappers. An IndexMaintained is one leaf, with its IVF index.
struct Leaf {
  faiss::Index* index;
  faiss::Index** slot;             ///< where its owner holds it; null if it cannot be replaced
  faiss::Index* id_map = nullptr;  ///< the innermost around it
  std::vector<const faiss::IndexPreTransform*> transforms;  ///< outermost first

  IndexMaintained* maintained() const { return dynamic_cast<IndexMaintained*>(index); }
  Adaptive* adaptive() const {
    return maintained() != nullptr ? &maintained()->settings() : dynamic_cast<Adaptive*>(index);
  }

  /// These take the locks of an IndexMaintained: see Maintainer. Other indexes leave that to the
  /// user.
  void exclusively(absl::FunctionRef<void()> work) const;
  void steadily(absl::FunctionRef<void()> work) const;
};

/// In a fixed order. `root` is the slot of the outermost index.
std::vector<Leaf> replaceable_leaves(faiss::Index*& root);

/// For reading: the slots must not be used.
std::vector<Leaf> leaves_of(const faiss::Index* root);

}  // namespace faiss_aps
