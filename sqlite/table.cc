#include "sqlite/table.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <nlohmann/json.hpp>
#include <utility>

#include "sqlite/rowids.h"
#include "sqlite/vectors.h"

namespace faiss_aps::sqlite {
namespace {

bool is_null(sqlite3_value* value) { return sqlite3_value_type(value) == SQLITE_NULL; }

int64_t checked_rowid(sqlite3_value* value) {
  const std::optional<int64_t> id = as_integer(value);
  if (!id) throw Error(SQLITE_MISMATCH, "datatype mismatch: a rowid must be an integer");
  return *id;
}

}  // namespace

Table::Table(sqlite3* db, const char* schema, const char* name, Options parsed)
    : sqlite3_vtab(),
      options(std::move(parsed)),
      store(db, schema, name),
      mirror(store, options),
      vector_(options.dim) {}

// Not on connecting, so that a table which cannot be read can still be dropped.
void Table::check_version() {
  if (!version_is_checked_) store.state();
  version_is_checked_ = true;
}

FaissApsIndex* Table::index() {
  if (written_identity_) mirror.train_if_due();
  return mirror.current();
}

int64_t Table::update(std::span<sqlite3_value*> arguments) {
  if (!written_identity_) {
    written_identity_ = store.state().identity;
    mirror.begin_writing();
  }
  if (arguments.size() == 1) {
    erased_ = true;
    store.erase(sqlite3_value_int64(arguments[0]));
    return 0;
  }
  const bool is_insert = is_null(arguments[0]);
  const auto columns = arguments.subspan(2);
  if (is_insert && !is_null(columns[kCommand])) {
    if (!is_null(columns[kLabel])) refuse("a command is for the whole table, and takes no label");
    run_command(columns[kCommand], columns[kEmbedding]);
    return sqlite3_last_insert_rowid(store.db());
  }
  if (!std::ranges::all_of(columns.subspan(kDistance), is_null))
    refuse("only rowid and embedding can be written: the other columns belong to searches");
  if (is_null(columns[kEmbedding])) {
    throw Error(SQLITE_CONSTRAINT_NOTNULL,
                absl::StrCat("NOT NULL constraint failed: ", store.name(), ".embedding"));
  }
  read_vector(columns[kEmbedding], vector_);
  check_fits_index(vector_, options);

  const bool is_automatic = is_insert && is_null(arguments[1]);
  const int64_t id = is_automatic ? store.next_id() : checked_rowid(arguments[1]);
  if (is_insert) {
    if (!is_automatic) make_way(id);
    store.put(id, vector_);
  } else {
    const int64_t old = sqlite3_value_int64(arguments[0]);
    if (id != old) make_way(id);
    erased_ = true;
    store.move(old, id, vector_);
  }
  return id;
}

// SQLite handles the other ways to resolve a conflict, as long as nothing has been written.
void Table::make_way(int64_t id) {
  if (!store.contains(id)) return;
  if (sqlite3_vtab_on_conflict(store.db()) != SQLITE_REPLACE) {
    throw Error(SQLITE_CONSTRAINT_ROWID,
                absl::StrCat("UNIQUE constraint failed: ", store.name(), ".rowid"));
  }
  erased_ = true;
}

void Table::run_command(sqlite3_value* command, sqlite3_value* embedding) {
  const std::string_view word = sqlite3_value_type(command) == SQLITE_TEXT ? text_of(command) : "";
  if (word == "calibrate") {
    if (is_null(embedding)) refuse("the command 'calibrate' needs a query as its embedding");
    read_vector(embedding, vector_);
    if (options.metric == Metric::cosine) normalise(vector_);
    // More would go unused.
    constexpr size_t kMaxQueries = 4000;
    if (sample_.size() < kMaxQueries * vector_.size())
      sample_.insert(sample_.end(), vector_.begin(), vector_.end());
    return;
  }
  if (!is_null(embedding)) refuse("insert either an embedding or a command");
  if (word == "rebuild") {
    mirror.rebuild();
  } else if (word == "optimize") {
    Call call(store);
    call(faiss_aps_maintain, index(), INFINITY, nullptr);
  } else {
    refuse("the command is %s, and must be 'calibrate', 'optimize' or 'rebuild'", shown(command));
  }
  mirror.save();
}

void Table::before_commit() {
  if (!written_identity_) return;
  // After a change of schema, SQLite connects again but still tells this object of the commit. The
  // table may have been renamed, dropped or replaced by then.
  State state{};
  try {
    state = store.state();
  } catch (const Error& error) {
    if (error.code == SQLITE_ERROR) return;
    throw;
  }
  if (state.identity != *written_identity_) return;
  mirror.train_if_due();
  if (!sample_.empty()) {
    Call call(store);
    call(faiss_aps_calibrate, mirror.current(), sample_.size() / vector_.size(), sample_.data());
    mirror.rankings() = {};
  }
  if (!sample_.empty() || mirror.save_is_due(state)) {
    mirror.save();
  } else if (erased_ && state.saved_form == SavedForm::whole && state.erased_at == 0) {
    state.erased_at = std::time(nullptr);
    store.set_state(state);
  }
}

void Table::end_transaction() {
  written_identity_.reset();
  erased_ = false;
  sample_ = std::vector<float>();
}

std::string Table::statistics(const std::optional<std::string>& label) {
  const FaissApsIndex* index = mirror.current();
  FaissApsReport* made = nullptr;
  label ? Call()(faiss_aps_label_statistics, index, label->c_str(), &made)
        : Call()(faiss_aps_statistics, index, &made);
  const Report report(made);
  nlohmann::json values = nlohmann::json::parse(faiss_aps_report_json(made));
  values["index"] = options.index;
  values["rows"] = faiss_aps_ntotal(index);
  values["unsaved_changes"] = store.newest_change().seq - store.state().saved_seq;
  values["loads"] = mirror.loads();
  values["builds"] = mirror.builds();
  return values.dump();
}

}  // namespace faiss_aps::sqlite
