// What a filter lets through, list by list, for one thread.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <cstdint>
#include <span>
#include <vector>

#include "faiss_ext/recall/kind.h"
#include "faiss_ext/scan/shortlist.h"
#include "faiss_ext/store/filter.h"
#include "faiss_ext/store/list_view.h"

namespace faiss_aps {

/// Reusable. The queries of one call share a filter, so they share each list's matches too.
class Matches {
 public:
  /// Begins a query. `batch` names a call that has more queries to come, and is otherwise 0.
  void begin(const Filter* filter, uint32_t name, uint64_t batch);

  bool filtered() const { return filter_ != nullptr; }
  const probe::Selectivity& selectivity() const { return selectivity_; }

  /// Whether it is cheaper to test all of a list's ids first, than only those of its candidates.
  bool is_sparse() const;

  /// Starts to load what in() will read.
  void prefetch(const ListView& view) const;

  /// The offsets that pass, in order. They last until the next call.
  std::span<const uint32_t> in(const ListView& view);

  /// Drops the candidates from `first` on that do not pass.
  void sift(const ListView& view, size_t first, scan::Shortlist& shortlist);

 private:
  const Filter* filter_ = nullptr;
  uint64_t batch_ = 0;
  probe::Selectivity selectivity_;
  size_t best_passed_ = 0;  // of the list with the most matches
  size_t best_tested_ = 0;
  bool crowded_ = false;  // whether estimates have been wasted on a list with no match

  std::vector<uint32_t> passed_;
  std::vector<faiss::idx_t> ids_;
  boost::unordered_flat_map<size_t, std::pair<size_t, size_t>>
      known_;  // list -> place and length in kept_
  std::vector<uint32_t> kept_;
};

/// Drops the candidates from `first` on whose offset is not in `offsets`. Both are in order.
void keep_offsets(std::span<const uint32_t> offsets, size_t first, scan::Shortlist& shortlist);

}  // namespace faiss_aps
