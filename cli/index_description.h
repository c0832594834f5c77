// The parts of an index, stock or ours, that the commands need to reach.
#pragma once

#include <faiss/IndexIDMap.h>
#include <faiss/IndexRefine.h>
#include <faiss/VectorTransform.h>
#include <faiss_aps/faiss_aps.h>

#include <memory>
#include <string>
#include <vector>

#include "cli/matrix.h"

namespace faiss_aps::cli {

using IndexPtr = std::unique_ptr<faiss::Index>;

/// The wrappers of an index and what is inside them. A part that it does not have is null.
/// Lists of parts are outermost first.
struct IndexDescription {
  explicit IndexDescription(faiss::Index& index);

  faiss::Index* outer;
  faiss::Index* leaf;             ///< what is inside all wrappers
  faiss::Index** slot = nullptr;  ///< where a wrapper holds the leaf
  faiss::IndexIVF* ivf = nullptr;
  faiss::Index* quantizer = nullptr;  ///< the one that picks the lists
  Adaptive* adaptive = nullptr;
  IndexMaintained* maintained = nullptr;
  faiss::IndexRefine* refine = nullptr;
  std::vector<const faiss::VectorTransform*> transforms;
  std::vector<const faiss::IndexIDMap*> id_maps;
  std::vector<std::string> layers;  ///< names of types

  /// What a search of the whole index returns for an id in the leaf.
  idx_t label(idx_t id) const;

  /// Applies all transforms but the innermost `skipped`.
  Vectors transformed(Vectors rows, size_t skipped = 0) const;

  /// Whether the first thing done to a vector is to make it of unit length.
  bool normalises() const;

  /// Whether the transforms, but for the innermost `skipped`, keep each vector's neighbours.
  bool keeps_neighbours(size_t skipped = 0) const;
};

}  // namespace faiss_aps::cli
