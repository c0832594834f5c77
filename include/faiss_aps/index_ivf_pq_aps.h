#pragma once

#include <faiss/IndexIVFPQ.h>

#include "faiss_aps/adaptive.h"

namespace faiss_aps {

extern template struct IndexIVFAdaptive<faiss::IndexIVFPQ>;

/// An IndexIVFPQ with a recall target, which knows how much recall its codes allow: its ceiling.
///
/// It measures the ceiling on standing queries, whose exact neighbours it updates as vectors pass
/// through add(). A target above the ceiling is refused. With none named, it aims at 0.95 of the
/// ceiling. Re-ranking (see Adaptive::keep_originals) lifts the ceiling.
///
/// The codes are FAISS's own, scanned where they lie. For L2 it keeps four more bytes per vector.
struct IndexIVFPQAPS : IndexIVFAdaptive<faiss::IndexIVFPQ> {
  IndexIVFPQAPS(faiss::Index* quantizer, size_t d, size_t nlist, size_t M, size_t nbits_per_idx,
                faiss::MetricType metric = faiss::METRIC_L2);
  IndexIVFPQAPS();

  /// Takes the quantizer and the lists from `stock`. See upgrade().
  explicit IndexIVFPQAPS(faiss::IndexIVFPQ&& stock);

  /// Gives the original, if those are kept.
  void reconstruct_from_offset(int64_t list_no, int64_t offset, float* recons) const override;
};

}  // namespace faiss_aps
