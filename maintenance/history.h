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

struct PastQuery {
  std::vector<float> point;  ///< the query, or its direction for inner product
  float length = 0;
  probe::Footprint footprint;
};

struct Snapshot {
  std::vector<double> counts;  ///< by list
  double queries = 0;
  double lists_per_query = 0;
  std::vector<PastQuery> sample;
};

/// Thread-safe.
class History final : public SearchObserver {
 public:
  /// The window slides in halves: it holds between this many queries and twice as many.
  static constexpr size_t kHalfWindow = 4096;
  static constexpr size_t kSample = 512;

  History(size_t d, bool by_direction) : d_(d), by_direction_(by_direction) {}

  void saw(const float* query, std::span<const Cell> cells, const probe::Frontier& frontier,
           absl::FunctionRef<probe::Footprint()> footprint) override;

  /// All queries so far.
  size_t queries() const;
  Snapshot snapshot(size_t lists) const;

  /// List `to` gets this share of the count of list `from`, by their numbers before any is dropped.
  struct Bequest {
    size_t from;
    size_t to;
    double share;
  };

  /// Follows a reshaping that leaves `lists` lists.
  void follow(size_t lists, std::span<const Bequest> bequests, std::span<const uint32_t> dropped);

 private:
  struct Half {
    std::vector<float> counts;
    size_t queries = 0;
    size_t lists = 0;
  };

  size_t d_;
  bool by_direction_;
  mutable Mutex mutex_;
  std::array<Half, 2> halves_;  // the current one first
  size_t queries_ = 0;
  std::vector<PastQuery> sample_;
};

}  // namespace faiss_aps::maintenance
