// From SQLite's constraints to a plan, and from a plan and its values to a query.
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

/// What a plan promises or needs, as bits of its number.
enum PlanFlag : uint8_t { kSearch = 1, kByDistance = 2, kDescending = 4, kReadsEmbedding = 8 };

struct Query {
  Rowids rowids;
  std::vector<float> vector;  ///< empty unless there is a MATCH with a vector
  std::optional<int64_t> k;
  std::optional<double> recall;
  std::optional<double> confidence;
  int64_t limit = 0;                  ///< LIMIT plus OFFSET, if SQLite told us: only a hint
  double farthest = INFINITY;         ///< from a bound on `distance`, which SQLite tests again
  std::string* statistics = nullptr;  ///< where faiss_aps_statistics() wants them
};

/// xBestIndex.
int choose_plan(sqlite3_index_info& info);

/// `roles` is the plan's string.
Query read_query(int flags, const char* roles, std::span<sqlite3_value*> values,
                 const Options& options);

}  // namespace faiss_aps::sqlite
