// From SQLite's constraints to a plan, and from a plan and its values to a query.
//
// Without k, a search ranks all rows, so it is the same whether a condition comes before or after.
// With k it is not, and so each kind has one place in every plan: a range or list of rowids comes
// before, and all else after. That includes "rowid =", which is how joins and EXISTS reach us.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sqlite/options.h"
#include "sqlite/rowids.h"

namespace faiss_aps::sqlite {

struct StatisticsCall;

/// What a plan promises or needs, as bits of its number.
enum PlanFlag : uint8_t {
  kSearch = 1,
  kByDistance = 2,
  kDescending = 4,
  kReadsEmbedding = 8,
  kUpdates = 16,
};

struct Query {
  Rowids rowids;
  std::vector<float> vector;  ///< empty unless there is a MATCH with a vector
  std::optional<int64_t> k;
  std::optional<double> recall;
  std::optional<double> confidence;
  std::optional<std::string> label;
  int64_t limit = 0;           ///< LIMIT, if SQLite told us: only a hint
  double farthest = INFINITY;  ///< from a bound on `distance`, which SQLite tests again
  StatisticsCall* statistics = nullptr;
};

/// Refuses a statement that uses a column of a search which has no value.
[[noreturn]] void refuse_unset(int column, bool searches);

/// xBestIndex.
int choose_plan(sqlite3_index_info& info);

/// `roles` is the plan's string.
Query read_query(int flags, const char* roles, std::span<sqlite3_value*> values,
                 const Options& options);

}  // namespace faiss_aps::sqlite
