#include "sqlite/rowids.h"

#include <algorithm>
#include <cmath>

#include "sqlite/error.h"

namespace faiss_aps::sqlite {
namespace {

// Holds every integer and every double exactly.
using Number = long double;
static_assert(std::numeric_limits<Number>::digits >= 64);

// Text and blobs sort above all numbers. NULL compares with nothing, like NaN.
Number as_number(sqlite3_value* value) {
  switch (sqlite3_value_numeric_type(value)) {
    case SQLITE_INTEGER:
      return static_cast<Number>(sqlite3_value_int64(value));
    case SQLITE_FLOAT:
      return sqlite3_value_double(value);
    case SQLITE_NULL:
      return NAN;
    default:
      return INFINITY;
  }
}

}  // namespace

std::optional<int64_t> as_integer(sqlite3_value* value) {
  if (sqlite3_value_type(value) == SQLITE_INTEGER) return sqlite3_value_int64(value);
  Rowids equal;
  equal.narrow(SQLITE_INDEX_CONSTRAINT_EQ, value);
  return equal.least == equal.most ? std::optional(equal.least) : std::nullopt;
}

void Rowids::narrow(int op, sqlite3_value* value) {
  const Number number = as_number(value);
  auto low = static_cast<Number>(least);
  auto high = static_cast<Number>(most);
  if (op == SQLITE_INDEX_CONSTRAINT_GT) low = std::max(low, std::floor(number) + 1);
  if (op == SQLITE_INDEX_CONSTRAINT_LT) high = std::min(high, std::ceil(number) - 1);
  if (op == SQLITE_INDEX_CONSTRAINT_GE || op == SQLITE_INDEX_CONSTRAINT_EQ)
    low = std::max(low, std::ceil(number));
  if (op == SQLITE_INDEX_CONSTRAINT_LE || op == SQLITE_INDEX_CONSTRAINT_EQ)
    high = std::min(high, std::floor(number));
  const bool is_empty = std::isnan(number) || low > high;
  least = is_empty ? 1 : static_cast<int64_t>(low);
  most = is_empty ? 0 : static_cast<int64_t>(high);
}

void Rowids::list(sqlite3_value* values) {
  std::vector<int64_t> ids;
  sqlite3_value* value = nullptr;
  int code = sqlite3_vtab_in_first(values, &value);
  for (; code == SQLITE_OK; code = sqlite3_vtab_in_next(values, &value)) {
    if (const std::optional<int64_t> id = as_integer(value)) ids.push_back(*id);
  }
  if (code != SQLITE_DONE) throw Error(code, sqlite3_errstr(code));
  if (listed) {
    std::ranges::sort(*listed);
    std::erase_if(ids, [this](int64_t id) { return !std::ranges::binary_search(*listed, id); });
  }
  listed = std::move(ids);
}

}  // namespace faiss_aps::sqlite
