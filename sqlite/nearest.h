// The rows of one MATCH, nearest first.
//
// With k there is one search. Without, there are ever wider ones for as long as SQLite asks for
// rows. So LIMIT works under joins and conditions too, where SQLite does not tell us of it.
// A bound on the distance with no order and no limit asks for all such rows: one range search.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <vector>

#include "sqlite/call.h"
#include "sqlite/plan.h"
#include "sqlite/table.h"

namespace faiss_aps::sqlite {

class Nearest {
 public:
  struct Hit {
    int64_t id;
    double distance;
  };

  /// With `in_order`, a row is left out if a wider search finds it only after a farther one.
  Nearest(Table& table, Query& query, bool in_order);

  /// Null after the last.
  const Hit* current() const { return at_ < hits_.size() ? &hits_[at_] : nullptr; }
  void advance();

 private:
  void make_filter();
  void aim_higher();
  void search();
  void search_range();
  void search_until_found();

  Table& table_;
  Query& query_;
  bool in_order_;
  Call call_;
  Filter filter_;
  Parameters parameters_;
  int64_t k_;  // of the next search, or 0 if there is none
  bool is_first_ = true;
  std::vector<Hit> hits_;
  size_t at_ = 0;
  absl::flat_hash_set<int64_t> given_;
  double reached_ = -INFINITY;
};

}  // namespace faiss_aps::sqlite
