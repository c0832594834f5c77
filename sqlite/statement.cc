#include "sqlite/statement.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include "sqlite/error.h"
#include "sqlite/vectors.h"

namespace faiss_aps::sqlite {

std::string quoted(std::string_view name) {
  return absl::StrCat("\"", absl::StrReplaceAll(name, {{"\"", "\"\""}}), "\"");
}

std::string_view text_of(sqlite3_value* value) {
  const auto* text = reinterpret_cast<const char*>(sqlite3_value_text(value));
  return {text, text != nullptr ? static_cast<size_t>(sqlite3_value_bytes(value)) : 0};
}

std::string_view bytes_of(sqlite3_value* value) {
  const auto* bytes = static_cast<const char*>(sqlite3_value_blob(value));
  return {bytes, bytes != nullptr ? static_cast<size_t>(sqlite3_value_bytes(value)) : 0};
}

std::string shown(sqlite3_value* value) {
  const int type = sqlite3_value_type(value);
  if (type == SQLITE_NULL) return "NULL";
  return type == SQLITE_BLOB ? "a blob" : absl::StrCat("\"", text_of(value), "\"");
}

std::string read_label(sqlite3_value* value) {
  const int type = sqlite3_value_type(value);
  if (type != SQLITE_TEXT && type != SQLITE_INTEGER)
    refuse("the label is %s, and must be text or a whole number; '' is no label", shown(value));
  std::string label(text_of(value));
  if (label.find('\0') != std::string::npos) refuse("a label cannot hold the character NUL");
  return label;
}

void read_vector(sqlite3_value* value, std::span<float> out) {
  const int type = sqlite3_value_type(value);
  if (type != SQLITE_BLOB && type != SQLITE_TEXT)
    refuse("the vector is the number %s, and must be a float32 blob or a JSON array",
           text_of(value));
  type == SQLITE_BLOB ? parse_blob(bytes_of(value), out) : parse_json(text_of(value), out);
}

Statement::Statement(sqlite3* db, const std::string& sql) {
  sqlite3_stmt* made = nullptr;
  const int code =
      sqlite3_prepare_v3(db, sql.c_str(), -1, SQLITE_PREPARE_PERSISTENT, &made, nullptr);
  statement_.reset(made);
  if (code != SQLITE_OK) throw Error(code, sqlite3_errmsg(db));
}

void Run::check(int code) const {
  if (code != SQLITE_OK) throw Error(code, sqlite3_errmsg(sqlite3_db_handle(statement_)));
}

bool Run::step() {
  const int code = sqlite3_step(statement_);
  if (code != SQLITE_ROW && code != SQLITE_DONE) check(code);
  return code == SQLITE_ROW;
}

std::string_view Run::bytes(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  const auto size = static_cast<size_t>(sqlite3_column_bytes(statement_, column));
  if (bytes == nullptr && size > 0) throw std::bad_alloc();
  return {bytes, size};
}

void Run::bind(int position, int64_t value) {
  check(sqlite3_bind_int64(statement_, position, value));
}

void Run::bind(int position, std::string_view bytes) {
  check(sqlite3_bind_blob64(statement_, position, bytes.data(), bytes.size(), SQLITE_STATIC));
}

}  // namespace faiss_aps::sqlite
