// What a query asks of rowid, with SQLite's rules for comparing an integer with any value.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "sqlite/statement.h"

namespace faiss_aps::sqlite {

/// The integer that `value` equals, if there is one.
std::optional<int64_t> as_integer(sqlite3_value* value);

struct Rowids {
  int64_t least = std::numeric_limits<int64_t>::min();
  int64_t most = std::numeric_limits<int64_t>::max();
  std::optional<std::vector<int64_t>> listed;

  /// `op` is one of SQLite's five comparisons.
  void narrow(int op, sqlite3_value* value);

  /// Takes the right side of an IN.
  void list(sqlite3_value* values);

  bool is_bounded() const { return least != Rowids().least || most != Rowids().most; }
  bool spans(int64_t id) const { return least <= id && id <= most; }
};

}  // namespace faiss_aps::sqlite
