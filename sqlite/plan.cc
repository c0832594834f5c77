#include "sqlite/plan.h"

#include <algorithm>
#include <string_view>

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
  kName = 'n',
  kFarthest = 'd',
  kLimit = 'l',
  kOffset = 'o',
  kStatistics = 's',
  kMisusedCount = 'K',
  kMisusedTarget = 'R',
  kMisusedShare = 'C',
  kMisusedName = 'N',
};

// We do not count the rows. SQLite can split an OR into one plan for each branch, which would make
// several searches of one. So no two plans together cost less than a search, or give fewer rows.
constexpr double kSearchCost = 1e3;
constexpr int kSearchRows = 2;
constexpr double kLookUpCost = kSearchCost;
constexpr double kScanRows = 1e6;
constexpr double kCostPerRow = kLookUpCost / 5;
constexpr double kRowsPerBound = 4;

// An older SQLite shows the plan of an OR's branch only that branch, and so no MATCH. Such a plan
// must lose to a search even if that has to wait for several large tables.
constexpr double kPenaltyForNoSearch = 1e60;
constexpr uint64_t kSearchColumns =
    1 << kDistance | 1 << kK | 1 << kRecall | 1 << kConfidence | 1 << kLabel;

// sqlite3_vtab_in() tells IN from = only among this many constraints.
constexpr int kMaxConstraints = 32;

Role role_of(sqlite3_index_info& info, int position) {
  const auto& term = info.aConstraint[position];
  if (term.op == SQLITE_INDEX_CONSTRAINT_LIMIT) return kLimit;
  if (term.op == SQLITE_INDEX_CONSTRAINT_OFFSET) return kOffset;
  const bool is_list = sqlite3_vtab_in(&info, position, -1) != 0;
  const bool is_equal = term.op == kEqual && !is_list;
  const bool is_upper = term.op == kAtMost || term.op == kBelow;
  const bool is_lower = term.op == kAtLeast || term.op == kAbove;
  switch (term.iColumn) {
    case kRowid:
      if (is_list) return kList;
      return is_equal || is_upper || is_lower ? static_cast<Role>(term.op) : kNone;
    case kEmbedding:
      return term.op == SQLITE_INDEX_CONSTRAINT_MATCH ? kVector : kNone;
    case kDistance:
      return is_upper ? kFarthest : kNone;
    case kK:
      return is_equal ? kCount : kMisusedCount;
    case kRecall:
      return is_equal ? kTarget : kMisusedTarget;
    case kConfidence:
      return is_equal ? kShare : kMisusedShare;
    case kLabel:
      return is_equal ? kName : kMisusedName;
    default:
      return is_equal ? kStatistics : kNone;
  }
}

bool has(std::string_view roles, char role) { return roles.find(role) != std::string_view::npos; }

bool is_setting(char role) {
  return role == kCount || role == kTarget || role == kShare || role == kName;
}

bool compares_rowid(char role) { return role != kNone && role <= kAtLeast; }

// A plan may take a constraint, or must, or must leave it to SQLite.
enum class Use : uint8_t { never, if_usable, always };

// `all` holds the role of each constraint.
Use use_of(char role, std::string_view all) {
  const bool searches = has(all, kVector);
  const bool counts = searches && has(all, kCount);
  if (role == kNone) return Use::never;
  if (role == kVector || is_setting(role)) return searches ? Use::always : Use::if_usable;
  if (role == kFarthest || role == kLimit || role == kOffset)
    return searches && !counts ? Use::if_usable : Use::never;
  if (!counts) return Use::if_usable;
  if (role == kEqual) return Use::never;
  return role == kList || compares_rowid(role) ? Use::always : Use::if_usable;
}

void estimate(sqlite3_index_info& info, std::string_view roles) {
  const auto comparisons = static_cast<double>(std::ranges::count_if(roles, compares_rowid));
  if (has(roles, kVector)) {
    // Without k, a join on rowid could be a search for each row of the other table. That is slow.
    info.estimatedCost = kSearchCost * (has(roles, kCount) ? 1 : 1 + comparisons);
    if (has(roles, kList) && !has(roles, kCount)) info.estimatedCost /= 2;
    info.estimatedRows = kSearchRows;
  } else if (has(roles, kEqual)) {
    info.estimatedCost = kLookUpCost;
    info.estimatedRows = 1;
    info.idxFlags = SQLITE_INDEX_SCAN_UNIQUE;
  } else {
    const double rows = kScanRows / std::pow(kRowsPerBound, std::min(comparisons, 2.0));
    info.estimatedCost = kCostPerRow * rows;
    info.estimatedRows = static_cast<int64_t>(rows);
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
    case kName:
      query.label = read_label(value);
      break;
    case kFarthest:
      if (sqlite3_value_type(value) == SQLITE_INTEGER || sqlite3_value_type(value) == SQLITE_FLOAT)
        query.farthest = std::min(query.farthest, sqlite3_value_double(value));
      break;
    case kLimit:
      query.limit = std::max<int64_t>(sqlite3_value_int64(value), 0);
      break;
    case kOffset:  // Each page must begin with the same search. It is taken to get the LIMIT.
      break;
    case kList:
      query.rowids.list(value);
      break;
    case kStatistics:
      query.statistics =
          static_cast<StatisticsCall*>(sqlite3_value_pointer(value, kStatisticsPointer));
      if (query.statistics == nullptr) refuse("a command is inserted, and cannot be selected");
      break;
    default:
      query.rowids.narrow(role, value);
  }
}

}  // namespace

void refuse_unset(int column, bool searches) {
  if (!searches) {
    refuse(
        "distance, k, recall, confidence and query_label belong to a search: add \"embedding MATCH "
        "?\". In an "
        "outer join, put it in this table's ON clause. Its value must not come from a table that "
        "CROSS JOIN or LEFT JOIN puts later");
  }
  const char* form = "k = 10";
  if (column == kRecall) form = "recall = 0.9";
  if (column == kConfidence) form = "confidence = 0.9";
  if (column == kLabel) form = "query_label = 'questions'";
  refuse(
      "a search takes this setting only as \"%s\", joined to its MATCH by AND. Its value must not "
      "come from a table that CROSS JOIN or LEFT JOIN puts later",
      form);
}

int choose_plan(sqlite3_index_info& info) {
  std::string all;
  for (int i = 0; i < info.nConstraint; ++i) all.push_back(role_of(info, i));
  const bool searches = has(all, kVector);
  if (searches && has(all, kCount) && all.find(kEqual, kMaxConstraints) != std::string::npos)
    refuse("a search with k takes at most %d conditions on its table", kMaxConstraints);
  std::string roles;
  for (int i = 0; i < info.nConstraint; ++i) {
    const char role = all[i] == kList && !searches ? char{kEqual} : all[i];
    const Use use = use_of(role, all);
    const bool is_usable = info.aConstraint[i].usable != 0;
    if (use == Use::always && !is_usable) return SQLITE_CONSTRAINT;
    // SQLite compares a second value of a setting with the first.
    const bool is_repeat = (role == kVector || is_setting(role)) && has(roles, role);
    if (use == Use::never || !is_usable || is_repeat) continue;
    if (role == kList) sqlite3_vtab_in(&info, i, 1);
    const bool is_hint = role == kFarthest || role == kLimit || role == kOffset;
    roles.push_back(role);
    info.aConstraintUsage[i] = {static_cast<int>(roles.size()),
                                static_cast<unsigned char>(!is_hint)};
  }
  info.idxNum = (searches ? kSearch : 0) | ((info.colUsed & 1) != 0 ? kReadsEmbedding : 0) |
                (~info.colUsed == 0 ? kUpdates : 0);
  estimate(info, roles);
  if ((info.idxNum & (kSearch | kUpdates)) == 0 && (info.colUsed & kSearchColumns) != 0)
    info.estimatedCost *= kPenaltyForNoSearch;
  take_order(info, searches);
  info.idxStr = sqlite3_mprintf("%s", roles.c_str());
  info.needToFreeIdxStr = 1;
  return info.idxStr != nullptr ? SQLITE_OK : SQLITE_NOMEM;
}

Query read_query(int flags, const char* roles, std::span<sqlite3_value*> values,
                 const Options& options) {
  // Not in choose_plan(), where an error would also end the plans that SQLite only considers.
  const bool searches = (flags & kSearch) != 0;
  if (!searches && std::ranges::any_of(std::string_view(roles), is_setting))
    refuse_unset(kK, searches);
  if (has(roles, kMisusedCount)) refuse_unset(kK, searches);
  if (has(roles, kMisusedTarget)) refuse_unset(kRecall, searches);
  if (has(roles, kMisusedShare)) refuse_unset(kConfidence, searches);
  if (has(roles, kMisusedName)) refuse_unset(kLabel, searches);
  Query query;
  for (size_t i = 0; i < values.size(); ++i) read_value(roles[i], values[i], options, query);
  return query;
}

}  // namespace faiss_aps::sqlite
