// One connection's index, which follows the table through its log.
//
// Writes touch only the tables, so SQLite alone makes them atomic and durable. Before each use, the
// mirror compares the log with the entries that it has followed. Rows in the entries that only one
// of them has are read again. That one rule covers commits by others, rollbacks, savepoints and
// failed statements.
#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "sqlite/call.h"
#include "sqlite/options.h"
#include "sqlite/rankings.h"
#include "sqlite/store.h"

namespace faiss_aps::sqlite {

class Mirror {
 public:
  Mirror(Store& store, const Options& options) : store_(store), options_(options) {}

  /// The index of the rows as the current transaction sees them. Valid until the next call.
  FaissApsIndex* current();

  /// Of searches in the index that current() last gave. They are forgotten when it changes.
  Rankings& rankings() { return rankings_; }

  /// Trains a new index.
  void rebuild();

  /// Whether enough has changed to pay for a save.
  bool save_is_due(const State& state);

  /// Saves the index, and shortens the log.
  void save();

  int64_t loads() const { return loads_; }
  int64_t builds() const { return builds_; }

 private:
  bool follow(const Change& newest);
  bool load(const Change& newest);
  void adopt(Index index, int64_t holds_seq);

  Store& store_;
  const Options& options_;
  Index index_;
  Rankings rankings_;
  std::deque<Change> followed_;  // the log as the index knows it
  std::vector<int64_t> stale_;   // rows to read again; they stay here if that fails
  bool saved_is_damaged_ = false;
  int64_t loads_ = 0;
  int64_t builds_ = 0;
};

}  // namespace faiss_aps::sqlite
