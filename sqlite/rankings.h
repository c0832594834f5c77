// What recent searches found, so that a search which is asked again gets the same answer.
//
// The index learns from its queries, so it would not always give one. But SQLite may run one search
// for each row of another table, and users run one for each page.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace faiss_aps::sqlite {

struct Hit {
  double distance;
  int64_t id;

  auto operator<=>(const Hit&) const = default;
};

/// The rows of a search so far. A wider search only appends to them.
struct Ranking {
  std::vector<Hit> hits;
  int64_t searched_k = 0;  ///< of the widest search
  bool is_complete = false;
};

class Rankings {
 public:
  /// The ranking under `key`, which is empty if that is new or forgotten.
  std::shared_ptr<Ranking> find(const std::string& key);

  /// Counts hits that were appended to a ranking.
  void count(size_t hits) { recent_bytes_ += hits * sizeof(Hit); }

 private:
  using Map = absl::flat_hash_map<std::string, std::shared_ptr<Ranking>>;

  Map recent_;
  Map earlier_;  // dropped when `recent_` is full
  size_t recent_bytes_ = 0;
};

}  // namespace faiss_aps::sqlite
