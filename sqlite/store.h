// The four ordinary tables behind a virtual one. docs/sqlite.md specifies them.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sqlite/statement.h"

namespace faiss_aps::sqlite {

inline constexpr std::array<const char*, 4> kShadowNames{"vectors", "log", "index", "state"};

/// An entry of the log: the row `id` may have changed.
struct Change {
  int64_t seq;
  int64_t nonce;  ///< tells it from one that had the same `seq` and was rolled back
  int64_t id;
};

enum class SavedForm : uint8_t { none, layout, whole };

struct State {
  int64_t identity;   ///< tells the table from an earlier one of the same name
  int64_t saved_seq;  ///< the last change that the saved index holds
  int64_t saved_rows;
  SavedForm saved_form;
  int64_t erased_at;  ///< when a vector that a whole saved index holds was first erased, or 0
};

class Store {
 public:
  Store(sqlite3* db, std::string schema, std::string name);

  sqlite3* db() const { return db_; }
  const std::string& name() const { return name_; }

  void create();
  void drop();
  void rename(const std::string& name);

  /// Throws if the tables are of another version.
  State state();
  void set_state(const State& state);

  // Each write logs its rows first. If it then fails, the entry does no harm.
  void put(int64_t id, std::span<const float> vector);
  void move(int64_t from, int64_t to, std::span<const float> vector);
  void erase(int64_t id);

  bool contains(int64_t id);
  bool get(int64_t id, std::span<float> vector);
  int64_t next_id();
  int64_t count();

  /// Gives id and embedding, for the ids from its first parameter to its second.
  Statement scan(bool with_embedding, bool descending) const;

  /// Throws unless the stored bytes fill `vector`.
  void decode(int64_t id, std::string_view bytes, std::span<float> vector) const;

  /// The log is never empty.
  Change newest_change();
  int64_t oldest_seq();
  bool has_change(const Change& change);
  std::vector<Change> changes_after(int64_t seq);
  void forget_changes_before(int64_t seq);

  void clear_index();
  void append_to_index(std::string_view chunk);

  /// Gives the chunks in order.
  const Statement& index_chunks();

  /// Whether the host has called sqlite3_interrupt().
  bool is_interrupted();

 private:
  /// "$" in `sql` stands for the table's name, and takes a suffix: "$log".
  std::string expand(std::string_view sql) const;

  /// Kept under the address of the literal.
  const Statement& prepared(const char* sql);
  template <class... Values>
  void execute(const char* sql, const Values&... values);
  void log(int64_t id);
  [[noreturn]] void damaged(std::string_view how) const;

  sqlite3* db_;
  std::string schema_;
  std::string name_;
  std::map<const char*, Statement> statements_;
  std::mt19937_64 random_;  // SQLite's own would repeat itself in forked processes
};

}  // namespace faiss_aps::sqlite
