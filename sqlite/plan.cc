#include "sqlite/plan.h"

#include <algorithm>

#include "sqlite/error.h"
#include "sqlite/table.h"
#include "sqlite/vectors.h"

namespace faiss_aps::sqlite {
namespace {

// What each value of a plan is for. A comparison of rowid is SQLite's own code for it.
enum Role : char {
  kNone = 0,
  kEqual = SQLITE_INDEX_CONSTRAINT_EQ,
  kAbove = SQLITE_INDEX_CONSTRAINT_GT,
  kAtMost = SQLITE_INDEX_CONSTRAINT_LE,
  kBelow = SQLITE_INDEX_CONSTRAINT_LT,
  kAtLeast = SQLITE_INDEX_CONSTRAINT_GE,
  kList = 'i',
  kVector = 'v',
  kCount = 'k',
  kTarget = 'r',
  kShare = 'c',
  kFarthest = 'd',
  kLimit = 'l',
  kStatistics = 's',
};

// Only the order of these matters. We do not count the rows.
constexpr double kScanCost = 1e6;
constexpr double kSearchCost = 1e3;
constexpr double kLookUpCost = 5;
constexpr double kRowsPerBound = 4;
constexpr int kSearchRows = 10;

using Constraint = sqlite3_index_info::sqlite3_index_constraint;

Role role_of(const Constraint& term) {
  if (term.op == SQLITE_INDEX_CONSTRAINT_LIMIT || term.op == SQLITE_INDEX_CONSTRAINT_OFFSET)
    return kLimit;
  const bool is_upper = term.op == kAtMost || term.op == kBelow;
  if (term.iColumn == kRowid &&
      (is_upper || term.op == kEqual || term.op == kAbove || term.op == kAtLeast)) {
    return static_cast<Role>(term.op);
  }
  if (term.iColumn == kEmbedding && term.op == SQLITE_INDEX_CONSTRAINT_MATCH) return kVector;
  if (term.iColumn == kDistance && is_upper) return kFarthest;
  if (term.op != kEqual) return kNone;
  if (term.iColumn == kK) return kCount;
  if (term.iColumn == kRecall) return kTarget;
  if (term.iColumn == kConfidence) return kShare;
  return term.iColumn == kCommand ? kStatistics : kNone;
}

bool defines_search(char role) {
  return role == kVector || role == kCount || role == kTarget || role == kShare;
}

bool compares_rowid(char role) { return role != kNone && role <= kAtLeast; }

void estimate(sqlite3_index_info& info, const std::string& roles, bool searches) {
  const auto comparisons = static_cast<double>(std::ranges::count_if(roles, compares_rowid));
  if (searches) {
    // A comparison raises the cost, so it is taken only if it needs no other table. Otherwise a
    // join on rowid could become a search for each row of that table, and find every one.
    info.estimatedCost = kSearchCost * (1 + comparisons);
    if (roles.find(kList) != std::string::npos) info.estimatedCost /= 2;
    info.estimatedRows = kSearchRows;
  } else if (roles.find(kEqual) != std::string::npos) {
    info.estimatedCost = kLookUpCost;
    info.estimatedRows = 1;
    info.idxFlags = SQLITE_INDEX_SCAN_UNIQUE;
  } else {
    info.estimatedCost = kScanCost / std::pow(kRowsPerBound, comparisons);
    info.estimatedRows = static_cast<int64_t>(info.estimatedCost);
  }
}

void take_order(sqlite3_index_info& info, bool searches) {
  if (info.nOrderBy != 1) return;
  const auto& [column, descending] = info.aOrderBy[0];
  if (searches ? column != kDistance || descending != 0 : column != kRowid) return;
  info.orderByConsumed = 1;
  if (searches) info.idxNum |= kByDistance;
  if (descending != 0) info.idxNum |= kDescending;
}

double read_number(sqlite3_value* value, const char* name) {
  const int type = sqlite3_value_numeric_type(value);
  if (type != SQLITE_INTEGER && type != SQLITE_FLOAT)
    refuse("%s is %s, and must be a number such as 0.95", name, shown(value));
  return sqlite3_value_double(value);
}

void read_value(char role, sqlite3_value* value, const Options& options, Query& query) {
  switch (role) {
    case kVector:
      if (sqlite3_value_type(value) == SQLITE_NULL) break;
      query.vector.resize(options.dim);
      read_vector(value, query.vector);
      if (options.metric == Metric::cosine) normalise(query.vector);
      break;
    case kCount:
      query.k = as_integer(value);
      if (query.k.value_or(-1) < 0)
        refuse("k is %s, and must be a whole number, 0 or more", shown(value));
      break;
    case kTarget:
      query.recall = read_number(value, "recall");
      break;
    case kShare:
      query.confidence = read_number(value, "confidence");
      break;
    case kFarthest:
      if (sqlite3_value_type(value) == SQLITE_INTEGER || sqlite3_value_type(value) == SQLITE_FLOAT)
        query.farthest = std::min(query.farthest, sqlite3_value_double(value));
      break;
    case kLimit:
      query.limit += std::clamp<int64_t>(sqlite3_value_int64(value), 0, INT32_MAX);
      break;
    case kList:
      query.rowids.list(value);
      break;
    case kStatistics:
      query.statistics =
          static_cast<std::string*>(sqlite3_value_pointer(value, kStatisticsPointer));
      if (query.statistics == nullptr) refuse("a command is inserted, and cannot be selected");
      break;
    default:
      query.rowids.narrow(role, value);
  }
}

}  // namespace

int choose_plan(sqlite3_index_info& info) {
  const std::span terms(info.aConstraint, info.nConstraint);
  const bool searches = std::ranges::count(terms, kVector, role_of) > 0;
  std::string roles;
  for (int i = 0; i < info.nConstraint; ++i) {
    Role role = role_of(terms[i]);
    // Without all that defines it, a search would be another search.
    if (searches && defines_search(role) && terms[i].usable == 0) return SQLITE_CONSTRAINT;
    const bool is_hint = role == kFarthest || role == kLimit;
    if (role == kNone || terms[i].usable == 0 || (is_hint && !searches) ||
        (defines_search(role) && roles.find(role) != std::string::npos)) {
      continue;
    }
    if (searches && role == kEqual && sqlite3_vtab_in(&info, i, 1) != 0) role = kList;
    roles.push_back(role);
    info.aConstraintUsage[i] = {static_cast<int>(roles.size()),
                                static_cast<unsigned char>(!is_hint)};
  }
  info.idxNum = (searches ? kSearch : 0) | ((info.colUsed & 1) != 0 ? kReadsEmbedding : 0);
  estimate(info, roles, searches);
  take_order(info, searches);
  info.idxStr = sqlite3_mprintf("%s", roles.c_str());
  info.needToFreeIdxStr = 1;
  return info.idxStr != nullptr ? SQLITE_OK : SQLITE_NOMEM;
}

Query read_query(int flags, const char* roles, std::span<sqlite3_value*> values,
                 const Options& options) {
  Query query;
  for (size_t i = 0; i < values.size(); ++i) {
    if ((flags & kSearch) == 0 && defines_search(roles[i]))
      refuse("k, recall and confidence belong to a search: add \"embedding MATCH ?\"");
    read_value(roles[i], values[i], options, query);
  }
  return query;
}

}  // namespace faiss_aps::sqlite
