// Walks the rows of a search, of a range of rowids, or of one rowid.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "sqlite/nearest.h"
#include "sqlite/plan.h"
#include "sqlite/table.h"

namespace faiss_aps::sqlite {

class Cursor : public sqlite3_vtab_cursor {
 public:
  explicit Cursor(Table& table) : sqlite3_vtab_cursor(), table_(table) {}

  /// xFilter.
  void start(int flags, const char* roles, std::span<sqlite3_value*> values);
  void advance();

  /// Empty after the last row.
  std::optional<int64_t> rowid() const { return rowid_; }
  void read(int column, sqlite3_context* out);

 private:
  void take_hit();
  void read_embedding(sqlite3_context* out);

  Table& table_;
  int flags_ = 0;
  Query query_;
  std::optional<int64_t> rowid_;
  std::optional<Nearest> nearest_;
  int scan_flags_ = 0;
  std::optional<Statement> scan_;
  std::optional<Run> scanning_;
};

}  // namespace faiss_aps::sqlite
