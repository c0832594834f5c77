// What searches did, and how well the recall promise is being kept.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>

namespace faiss_aps {

/// A recall that has not been measured.
inline constexpr float kUnknown = std::numeric_limits<float>::quiet_NaN();

enum class QueryStatus : uint8_t {
  ok,
  capped,         ///< `max_codes` ended the search, so the target may be missed
  invalid_query,  ///< it holds NaN or infinity, or is too long; its labels are -1
};

/// One query's work, with that of its audit if it had one.
struct QueryStats {
  QueryStatus status = QueryStatus::ok;
  size_t lists = 0;
  size_t vectors_read = 0;  ///< in those lists, or along links
  size_t followed = 0;      ///< vectors whose links were followed; 0 if it went by lists alone
  size_t reranked = 0;      ///< exact distances computed
  float estimated_recall = 0;
  float d_eff = 0;  ///< the dimension of the data around the query
  /// If it was audited: 1, less what its last lists suggest that the unread ones hold.
  std::optional<float> audited_recall;
};

/// The recall that searches get now, as their latest audits measure it. Audits are saved.
struct AuditedRecall {
  size_t queries = 0;  ///< the audits that it rests on
  float mean = kUnknown;
  float low = 0;  ///< of the mean's 95% interval
  float high = 1;
  float p10 = kUnknown;  ///< a tenth of the queries got less
  float p50 = kUnknown;
};

struct ListHealth {
  size_t lists = 0;
  size_t empty = 0;
  double mean = 0;  ///< vectors in a list
  size_t p50 = 0;
  size_t p99 = 0;
  size_t max = 0;
};

/// Bytes, by part.
struct MemoryUse {
  size_t lists = 0;       ///< codes and ids, as in the stock index; mapped lists count as 0
  size_t quantizers = 0;  ///< centroids, codebooks and their tables, as in the stock index
  size_t direct_map = 0;
  size_t sketch = 0;   ///< what we keep beside each vector
  size_t routing = 0;  ///< what we keep for each list
  size_t calibration = 0;
  size_t originals = 0;  ///< a re-rank store in memory
  size_t links = 0;

  size_t total() const {
    return lists + quantizers + direct_map + sketch + routing + calibration + originals + links;
  }
};

/// What lossy codes allow.
struct Ceiling {
  size_t k = 0;
  float recall = 1;  ///< of a scan of all lists
  float error = 0;   ///< the standard error of that
  bool below_target = false;
  float lost_to_codes = 0;  ///< 1 - recall
  float lost_to_lists = 0;  ///< what recent searches lost by not reading every list
};

/// Means are over about the last thousand queries. `confirmed`, `state` and `audited` are about
/// searches like the latest: with its k, target, label and sort of filter.
struct Statistics {
  float recall_target = 0;
  std::string reference;  ///< what recall is measured against
  /// If false, searches are cautious: they read about four times as much, to be safe.
  bool confirmed = false;
  std::string state;   ///< the same in words, such as "confirmed by 208 audits"
  size_t queries = 0;  ///< since the index was made or loaded
  size_t audits = 0;
  size_t capped = 0;
  size_t invalid = 0;
  float requested_recall =
      kUnknown;  ///< the mean target of those queries, which parameters may override
  float estimated_recall = kUnknown;
  AuditedRecall audited;
  float d_eff = 0;
  float lists_per_query = 0;
  float vectors_per_query = 0;
  float reranked_per_query = 0;
  float walked_share = 0;      ///< of the queries: those that followed links
  size_t unlinked = 0;         ///< vectors that wait for their links, and are found without
  float audit_work_share = 0;  ///< audits' work as a share of the searches'
  std::optional<Ceiling> ceiling;
  ListHealth list_health;
  MemoryUse bytes;
  std::string simd;
};

}  // namespace faiss_aps
