// Prepared statements and SQL values. The host's SQLite is reached only through its table of calls.
#pragma once

#include <sqlite3ext.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

SQLITE_EXTENSION_INIT3

namespace faiss_aps::sqlite {

/// A name as SQL, in which it can only be a name.
std::string quoted(std::string_view name);

std::string_view text_of(sqlite3_value* value);
std::string_view bytes_of(sqlite3_value* value);

/// For a message.
std::string shown(sqlite3_value* value);

/// Reads text, or a whole number as its digits.
std::string read_label(sqlite3_value* value);

/// Reads a float32 blob or a JSON array.
void read_vector(sqlite3_value* value, std::span<float> out);

class Statement {
 public:
  Statement(sqlite3* db, const std::string& sql);
  sqlite3_stmt* get() const { return statement_.get(); }

 private:
  struct Finalize {
    void operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }
  };
  std::unique_ptr<sqlite3_stmt, Finalize> statement_;
};

/// One run of a statement, which is reset when this ends. Bound bytes must last as long.
class Run {
 public:
  template <class... Values>
  explicit Run(const Statement& statement, const Values&... values) : statement_(statement.get()) {
    [[maybe_unused]] int position = 0;
    (bind(++position, values), ...);
  }
  ~Run() { sqlite3_reset(statement_); }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  /// Returns whether there is another row.
  bool step();

  int64_t integer(int column) const { return sqlite3_column_int64(statement_, column); }

  /// Valid until the next step.
  std::string_view bytes(int column) const;

 private:
  void bind(int position, int64_t value);
  void bind(int position, std::string_view bytes);
  void check(int code) const;

  sqlite3_stmt* statement_;
};

}  // namespace faiss_aps::sqlite
