#include "sqlite/store.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <limits>
#include <utility>

#include "sqlite/error.h"
#include "sqlite/vectors.h"

namespace faiss_aps::sqlite {
namespace {

constexpr int64_t kSchemaVersion = 1;

std::string_view as_bytes(std::span<const float> vector) {
  return {reinterpret_cast<const char*>(vector.data()), vector.size_bytes()};
}

uint64_t seed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace

Store::Store(sqlite3* db, std::string schema, std::string name)
    : db_(db), schema_(std::move(schema)), name_(std::move(name)), random_(seed()) {}

std::string Store::expand(std::string_view sql) const {
  std::vector<std::pair<std::string, std::string>> tables;
  tables.reserve(kShadowNames.size());
  for (const char* suffix : kShadowNames) {
    tables.emplace_back(absl::StrCat("$", suffix),
                        absl::StrCat(quoted(schema_), ".", quoted(name_ + "_" + suffix)));
  }
  return absl::StrReplaceAll(sql, tables);
}

const Statement& Store::prepared(const char* sql) {
  const auto known = statements_.find(sql);
  return known != statements_.end() ? known->second
                                    : statements_.try_emplace(sql, db_, expand(sql)).first->second;
}

template <class... Values>
void Store::execute(const char* sql, const Values&... values) {
  // The user's last_insert_rowid() is not about our tables.
  const absl::Cleanup restore = [this, last = sqlite3_last_insert_rowid(db_)] {
    sqlite3_set_last_insert_rowid(db_, last);
  };
  Run(prepared(sql), values...).step();
}

void Store::damaged(std::string_view how) const {
  throw Error(SQLITE_CORRUPT_VTAB,
              absl::StrCat("the tables behind ", quoted(name_), " are damaged: ", how));
}

void Store::create() {
  execute("CREATE TABLE $vectors(id INTEGER PRIMARY KEY, embedding BLOB NOT NULL)");
  execute(
      "CREATE TABLE $log(seq INTEGER PRIMARY KEY, nonce INTEGER NOT NULL, id INTEGER NOT NULL)");
  execute("CREATE TABLE $index(chunk INTEGER PRIMARY KEY, bytes BLOB NOT NULL)");
  execute(
      "CREATE TABLE $state(version INTEGER NOT NULL, identity INTEGER NOT NULL, "
      "saved_seq INTEGER NOT NULL, saved_rows INTEGER NOT NULL, saved_form INTEGER NOT NULL, "
      "erased_at INTEGER NOT NULL)");
  const auto identity = static_cast<int64_t>(random_());
  execute("INSERT INTO $log VALUES (0, ?, 0)", identity);
  execute("INSERT INTO $state VALUES (?, ?, 0, 0, 0, 0)", kSchemaVersion, identity);
  statements_.clear();
}

void Store::drop() {
  statements_.clear();
  for (const char* suffix : kShadowNames)
    Run(Statement(db_, expand(absl::StrCat("DROP TABLE IF EXISTS $", suffix)))).step();
}

void Store::rename(const std::string& name) {
  statements_.clear();
  for (const char* suffix : kShadowNames) {
    const std::string sql =
        expand(absl::StrCat("ALTER TABLE $", suffix, " RENAME TO ")) + quoted(name + "_" + suffix);
    Run(Statement(db_, sql)).step();
  }
  name_ = name;
}

State Store::state() {
  // Only the first column's place is the same in every version.
  Run row(prepared("SELECT * FROM $state"));
  if (!row.step()) damaged("the state is missing");
  if (row.integer(0) != kSchemaVersion) {
    refuse("the table %s has schema version %d, and this faiss-aps reads version %d. Upgrade it",
           quoted(name_), row.integer(0), kSchemaVersion);
  }
  if (row.integer(2) < 0 || row.integer(3) < 0) damaged("the state is out of range");
  return {.identity = row.integer(1),
          .saved_seq = row.integer(2),
          .saved_rows = row.integer(3),
          .saved_form = static_cast<SavedForm>(row.integer(4)),
          .erased_at = row.integer(5)};
}

void Store::set_state(const State& state) {
  execute("UPDATE $state SET saved_seq = ?, saved_rows = ?, saved_form = ?, erased_at = ?",
          state.saved_seq, state.saved_rows, static_cast<int64_t>(state.saved_form),
          state.erased_at);
}

void Store::log(int64_t id) {
  execute("INSERT INTO $log(nonce, id) VALUES (?, ?)", static_cast<int64_t>(random_()), id);
}

void Store::put(int64_t id, std::span<const float> vector) {
  log(id);
  execute("INSERT OR REPLACE INTO $vectors VALUES (?, ?)", id, as_bytes(vector));
}

void Store::move(int64_t from, int64_t to, std::span<const float> vector) {
  log(from);
  if (to != from) log(to);
  execute("UPDATE OR REPLACE $vectors SET id = ?, embedding = ? WHERE id = ?", to, as_bytes(vector),
          from);
}

void Store::erase(int64_t id) {
  log(id);
  execute("DELETE FROM $vectors WHERE id = ?", id);
}

bool Store::contains(int64_t id) {
  return Run(prepared("SELECT 1 FROM $vectors WHERE id = ?"), id).step();
}

bool Store::get(int64_t id, std::span<float> vector) {
  Run row(prepared("SELECT embedding FROM $vectors WHERE id = ?"), id);
  if (!row.step()) return false;
  decode(id, row.bytes(0), vector);
  return true;
}

void Store::decode(int64_t id, std::string_view bytes, std::span<float> vector) const {
  try {
    parse_blob(bytes, vector);
  } catch (const std::invalid_argument& error) {
    damaged(absl::StrCat("in row ", id, ", ", error.what(), ". Replace or delete that row"));
  }
}

int64_t Store::next_id() {
  Run largest(prepared("SELECT max(id) FROM $vectors"));
  largest.step();
  if (largest.integer(0) == std::numeric_limits<int64_t>::max())
    refuse("there is no rowid left after %d: give one", largest.integer(0));
  return largest.integer(0) + 1;
}

int64_t Store::count() {
  Run row(prepared("SELECT count(*) FROM $vectors"));
  row.step();
  return row.integer(0);
}

Statement Store::scan(bool with_embedding, bool descending) const {
  return {db_, expand(absl::StrCat("SELECT id", with_embedding ? ", embedding" : "",
                                   " FROM $vectors WHERE id BETWEEN ? AND ? ORDER BY id",
                                   descending ? " DESC" : ""))};
}

Change Store::newest_change() {
  Run row(prepared("SELECT seq, nonce, id FROM $log ORDER BY seq DESC LIMIT 1"));
  if (!row.step() || row.integer(0) < 0) damaged("the log is empty");
  return {row.integer(0), row.integer(1), row.integer(2)};
}

int64_t Store::oldest_seq() {
  Run row(prepared("SELECT min(seq) FROM $log"));
  row.step();
  return row.integer(0);
}

bool Store::has_change(const Change& change) {
  return Run(prepared("SELECT 1 FROM $log WHERE seq = ? AND nonce = ?"), change.seq, change.nonce)
      .step();
}

std::vector<Change> Store::changes_after(int64_t seq) {
  std::vector<Change> changes;
  Run row(prepared("SELECT seq, nonce, id FROM $log WHERE seq > ? ORDER BY seq"), seq);
  while (row.step()) changes.push_back({row.integer(0), row.integer(1), row.integer(2)});
  return changes;
}

void Store::forget_changes_before(int64_t seq) { execute("DELETE FROM $log WHERE seq < ?", seq); }

void Store::clear_index() { execute("DELETE FROM $index"); }

void Store::append_to_index(std::string_view chunk) {
  execute("INSERT INTO $index(bytes) VALUES (?)", chunk);
}

const Statement& Store::index_chunks() {
  return prepared("SELECT bytes FROM $index ORDER BY chunk");
}

// sqlite3_is_interrupted() came only in 3.41. Any statement that is run meanwhile says the same.
bool Store::is_interrupted() {
  try {
    Run(prepared("SELECT 1")).step();
    return false;
  } catch (const Error& error) {
    return error.code == SQLITE_INTERRUPT;
  }
}

}  // namespace faiss_aps::sqlite
