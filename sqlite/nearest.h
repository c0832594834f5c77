// The rows of one MATCH, nearest first.
//
// With k there is one search. Without, there are ever wider ones for as long as SQLite asks for
// rows. So LIMIT works under joins and conditions too, where SQLite does not tell us of it.
// A bound on the distance with no order and no limit asks for all such rows: one range search.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "sqlite/call.h"
#include "sqlite/plan.h"
#include "sqlite/rankings.h"
#include "sqlite/table.h"

namespace faiss_aps::sqlite {

class Nearest {
 public:
  /// With `in_order`, a row is left out if a wider search finds it only after a farther one.
  Nearest(Table& table, Query& query, bool in_order);

  /// Null after the last.
  const Hit* current() const {
    return at_ < ranking_->hits.size() ? &ranking_->hits[at_] : nullptr;
  }
  void advance();

 private:
  bool is_range() const;
  std::string key() const;
  void make_filter();
  void aim_higher(const FaissApsIndex* index);
  void append(std::vector<Hit> found);
  void search(const FaissApsIndex* index);
  void search_range(const FaissApsIndex* index);
  void search_until_found(const FaissApsIndex* index);

  Table& table_;
  Query& query_;
  bool in_order_;
  Call call_;
  Filter filter_;
  Parameters parameters_;
  std::shared_ptr<Ranking> ranking_;
  size_t at_ = 0;
};

}  // namespace faiss_aps::sqlite
