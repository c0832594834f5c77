// One connection's index, which follows the table through its log.
//
// Writes touch only the tables, so SQLite alone makes them atomic and durable. Before each use, the
// mirror compares the log with the entries that it has followed. Rows in the entries that only one
// of them has are read again. That one rule covers commits by others, rollbacks, savepoints and
// failed statements.
//
// With trained codes, the log begins at the saved index's training. So it tells which rows the
// codes were not trained on, and tells other connections when to load new ones.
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

  /// Comes before a transaction's first write.
  void begin_writing();

  /// Trains a new index if the codes no longer suit the rows. It is for a transaction that has
  /// written, which can save the result.
  void train_if_due();

  /// Whether enough has changed to pay for a save.
  bool save_is_due(const State& state);

  /// Saves the index, and shortens the log.
  void save();

  int64_t loads() const { return loads_; }
  int64_t builds() const { return builds_; }

 private:
  bool follow(const Change& newest);
  bool codes_are_stale(int64_t newest_seq);
  bool load(const Change& newest);
  void adopt(Index index, int64_t holds_seq);

  Store& store_;
  const Options& options_;
  Index index_;
  Rankings rankings_;
  std::deque<Change> followed_;  // the log as the index knows it
  std::vector<int64_t> stale_;   // rows to read again; they stay here if that fails
  int64_t trained_seq_ = 0;      // the last change that the codes were trained on
  int64_t checked_seq_ = 0;      // where this transaction last looked for drift, or began
  bool saved_is_damaged_ = false;
  int64_t loads_ = 0;
  int64_t builds_ = 0;
};

}  // namespace faiss_aps::sqlite
