#pragma once

#include <faiss/IndexIVFFlat.h>

#include "faiss_aps/adaptive.h"

namespace faiss_aps {

extern template struct IndexIVFAdaptive<faiss::IndexIVFFlat>;

/// An IndexIVFFlat that reads as many lists as each query needs to meet `recall_target`.
///
/// The lists are FAISS's own, so everything that handles an IndexIVFFlat handles this. Beside each
/// is a sketch of one bit per dimension and six bytes per vector (RaBitQ: Gao and Long, 2024).
/// From 128 dimensions on, most vectors get a second bit, within 8% more memory in all. A search
/// scans sketches, and computes exact distances for the few vectors that could matter.
/// For L2 and inner product, and d up to 16,384.
struct IndexIVFFlatAPS : IndexIVFAdaptive<faiss::IndexIVFFlat> {
  IndexIVFFlatAPS(faiss::Index* quantizer, size_t d, size_t nlist,
                  faiss::MetricType metric = faiss::METRIC_L2);
  IndexIVFFlatAPS();

  /// Takes the quantizer and the lists from `stock`. See upgrade().
  explicit IndexIVFFlatAPS(faiss::IndexIVFFlat&& stock);
};

}  // namespace faiss_aps
