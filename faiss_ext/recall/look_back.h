// Finds the stored vectors whose codes are near a new standing query. It needs many, and only
// roughly in order, so where a scan's estimates are fine enough it computes no distance.
#pragma once

#include <memory>
#include <vector>

#include "faiss_ext/recall/coded_index.h"
#include "faiss_ext/recall/neighbours.h"
#include "faiss_ext/scan/selection.h"

namespace faiss_aps {

/// For one thread, and reusable while the index does not change.
class LookBack {
 public:
  explicit LookBack(const CodedIndex& index);

  /// Offers `near` as many as it keeps, with `add_id` added to their ids.
  void offer(const float* query, faiss::idx_t add_id, Neighbours& near);

 private:
  void route(const float* query);
  bool scan(size_t count);
  float keep_best(size_t count);

  const CodedIndex& index_;
  std::unique_ptr<ListReader> reader_;  // null unless estimates differ only by rounding
  std::vector<float> direction_;
  scan::Router::Scratch scratch_;
  std::vector<float> priorities_;
  scan::Selection lists_;
  scan::Shortlist found_;
  std::vector<faiss::idx_t> ids_;  // of those
  scan::Selection best_;
};

}  // namespace faiss_aps
