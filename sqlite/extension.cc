// The entry point, and the SQL functions.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "sqlite/boundary.h"
#include "sqlite/module.h"
#include "sqlite/table.h"
#include "sqlite/vectors.h"

SQLITE_EXTENSION_INIT1

namespace faiss_aps::sqlite {
namespace {

constexpr int kOldestSqlite = 3038000;  // for sqlite3_vtab_in()

using Values = std::span<sqlite3_value*>;

std::string version(sqlite3* /*db*/, Values /*values*/) { return faiss_aps_version(); }

// Takes a table's name, after its database's if that is needed. SQLite finds the table.
std::string ask_table(sqlite3* db, Values values, StatisticsCall call) {
  const std::string table = absl::StrJoin(
      values, ".", [](std::string* out, sqlite3_value* name) { *out += quoted(text_of(name)); });
  const Statement ask(db, absl::StrCat("SELECT 1 FROM ", table, " WHERE command = ?"));
  sqlite3_bind_pointer(ask.get(), 1, &call, kStatisticsPointer, nullptr);
  Run(ask).step();
  if (call.json.empty()) refuse("%s is not a faiss_aps table", table);
  return std::move(call.json);
}

std::string statistics(sqlite3* db, Values values) { return ask_table(db, values, {}); }

// The label comes after the table's name.
std::string label_statistics(sqlite3* db, Values values) {
  return ask_table(db, values.first(values.size() - 1), {.label = read_label(values.back())});
}

// Each number has the fewest digits that give the same float again.
std::string to_json(sqlite3* /*db*/, Values values) {
  const std::string_view bytes = bytes_of(values[0]);
  if (sqlite3_value_type(values[0]) != SQLITE_BLOB || bytes.empty() ||
      bytes.size() % sizeof(float) != 0) {
    refuse("faiss_aps_json takes a blob of float32");
  }
  std::vector<float> vector(bytes.size() / sizeof(float));
  parse_blob(bytes, vector);
  const auto append = [](std::string* out, float number) {
    std::array<char, 32> digits{};
    out->append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
  };
  return absl::StrCat("[", absl::StrJoin(vector, ",", append), "]");
}

// NULL in gives NULL out.
template <std::string (*kFunction)(sqlite3*, Values)>
void text_function(sqlite3_context* context, int argc, sqlite3_value** argv) {
  const Values values(argv, argc);
  if (std::ranges::count(values, SQLITE_NULL, sqlite3_value_type) > 0) return;
  char* message = nullptr;
  const int code = guarded(message, [&] {
    const std::string text = kFunction(sqlite3_context_db_handle(context), values);
    sqlite3_result_text64(context, text.data(), text.size(), SQLITE_TRANSIENT, SQLITE_UTF8);
  });
  if (message != nullptr) sqlite3_result_error(context, message, -1);
  if (code != SQLITE_OK) sqlite3_result_error_code(context, code);
  sqlite3_free(message);
}

void register_all(sqlite3* db) {
  if (sqlite3_libversion_number() < kOldestSqlite)
    refuse("faiss_aps needs SQLite 3.38 or later, and this is %s", sqlite3_libversion());
  const auto check = [db](int code) {
    if (code != SQLITE_OK) throw Error(code, sqlite3_errmsg(db));
  };
  const auto add = [&](const char* name, int argc, int flags, auto function) {
    check(sqlite3_create_function(db, name, argc, SQLITE_UTF8 | flags, nullptr, function, nullptr,
                                  nullptr));
  };
  check(sqlite3_create_module(db, "faiss_aps", &module(), nullptr));
  add("faiss_aps_version", 0, SQLITE_INNOCUOUS, text_function<version>);
  add("faiss_aps_json", 1, SQLITE_INNOCUOUS | SQLITE_DETERMINISTIC, text_function<to_json>);
  add("faiss_aps_statistics", 1, 0, text_function<statistics>);
  add("faiss_aps_statistics", 2, 0, text_function<statistics>);
  add("faiss_aps_label_statistics", 2, 0, text_function<label_statistics>);
  add("faiss_aps_label_statistics", 3, 0, text_function<label_statistics>);
}

}  // namespace
}  // namespace faiss_aps::sqlite

// SQLite derives this name from the file's.
extern "C" int sqlite3_faissapssqlite_init(sqlite3* db, char** message,
                                           const sqlite3_api_routines* api) {
  SQLITE_EXTENSION_INIT2(api)
  return faiss_aps::sqlite::guarded(*message, [db] { faiss_aps::sqlite::register_all(db); });
}
