// Finds the indexes inside FAISS's wrappers.
#pragma once

#include <faiss/IndexPreTransform.h>

#include <vector>

#include "faiss_aps/adaptive.h"

namespace faiss_aps {

/// An index that wraps no other.
struct Leaf {
  faiss::Index* index;
  faiss::Index** slot;             ///< where its owner holds it; null if it cannot be replaced
  faiss::Index* id_map = nullptr;  ///< the innermost around it
  std::vector<const faiss::IndexPreTransform*> transforms;  ///< outermost first

  Adaptive* adaptive() const { return dynamic_cast<Adaptive*>(index); }
};

/// In a fixed order. `root` is the slot of the outermost index.
std::vector<Leaf> leaves(faiss::Index*& root);

/// For reading: the slots must not be used.
std::vector<Leaf> leaves_of(const faiss::Index* root);

}  // namespace faiss_aps
