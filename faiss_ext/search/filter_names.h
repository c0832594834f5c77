// Recognises a filter that is used again and again, so that it can get audits of its own. Two
// filters that look alike to a query can need very different amounts of search.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "faiss_ext/runtime/lock.h"
#include "faiss_ext/store/filter.h"
#include "faiss_ext/store/list_store.h"

namespace faiss_aps {

/// Thread-safe.
class FilterNames {
 public:
  /// A name for a filter that is about to serve `queries`, or 0 if it has not been used enough.
  /// `stamp` must change whenever the store does.
  uint32_t name(const Filter& filter, size_t queries, const ListStore& store, uint64_t stamp);

 private:
  Mutex mutex_;
  uint64_t stamp_ ABSL_GUARDED_BY(mutex_) = 0;
  // A filter is known by which of these it passes.
  std::shared_ptr<const std::vector<faiss::idx_t>> ids_ ABSL_GUARDED_BY(mutex_);
  uint32_t last_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t run_ ABSL_GUARDED_BY(mutex_) = 0;  // queries in a row with the last filter
  std::deque<uint32_t> named_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace faiss_aps
