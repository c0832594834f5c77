// What recent searches read: counts for each list, and a sample of queries to replay.
// None of it is saved.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "faiss_ext/runtime/lock.h"
#include "faiss_ext/search/searcher.h"

namespace faiss_aps::maintenance {

/// A query that is kept to be replayed.
struct PastQuery {
  std::vector<float> point;  ///< the query, or its direction for inner product
  float length = 0;
  probe::Footprint footprint;
};

/// A copy of what the window holds.
struct Snapshot {
  std::vector<double> counts;  ///< by list
  double queries = 0;
  double lists_per_query = 0;
  std::vector<PastQuery> sample;
};

/// Records searches, from any thread.
class History final : public SearchObserver {
 public:
  /// The window slides in halves: it holds between this many queries and twice as many.
  static constexpr size_t kHalfWindow = 4096;
  static constexpr size_t kSample = 512;

  explicit History(const Storage& storage) : storage_(storage) {}

  void saw(const float* query, std::span<const Cell> cells, const probe::Frontier& frontier,
           absl::FunctionRef<probe::Footprint()> footprint) override;

  /// All queries so far.
  size_t queries() const;
  Snapshot snapshot() const;

  /// List `to` gets this share of the count of list `from`, by their numbers before any is dropped.
  struct AccessTransfer {
    size_t from;
    size_t to;
    double share;
  };

  /// Follows a reshaping. `ids` are by those numbers, and the new lists are from `first_new` on.
  void follow(std::span<const ListId> ids, size_t first_new,
              std::span<const AccessTransfer> transfers);

 private:
  struct Half {
    std::vector<float> counts;  // by list id
    size_t queries = 0;
    size_t lists = 0;
  };

  const Storage& storage_;
  mutable Mutex mutex_;
  std::array<Half, 2> halves_ ABSL_GUARDED_BY(mutex_);  // the current one first
  size_t queries_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<PastQuery> sample_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace faiss_aps::maintenance
