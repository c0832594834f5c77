#include "sqlite/module.h"

#include <algorithm>
#include <memory>
#include <string_view>
#include <vector>

#include "sqlite/boundary.h"
#include "sqlite/cursor.h"
#include "sqlite/loading.h"
#include "sqlite/table.h"

namespace faiss_aps::sqlite {
namespace {

Table& table_of(sqlite3_vtab* table) { return *static_cast<Table*>(table); }
Cursor& cursor_of(sqlite3_vtab_cursor* cursor) { return *static_cast<Cursor*>(cursor); }

// `argv` holds the module's name, the database's, the table's, and then the user's arguments.
template <bool kIsNew>
int open_table(sqlite3* db, void* /*aux*/, int argc, const char* const* argv, sqlite3_vtab** out,
               char** message) {
  return guarded(*message, [&] {
    const std::vector<std::string_view> arguments(argv + 3, argv + argc);
    auto table = std::make_unique<Table>(db, argv[1], argv[2], parse_options(arguments));
    if (const int code = sqlite3_declare_vtab(db, kDeclaration); code != SQLITE_OK)
      throw Error(code, sqlite3_errmsg(db));
    sqlite3_vtab_config(db, SQLITE_VTAB_CONSTRAINT_SUPPORT, 1);
    if (kIsNew) {
      empty_index(table->options);  // It throws now what it would throw at the first search.
      table->store.create();
    }
    *out = table.release();
  });
}

int disconnect(sqlite3_vtab* table) {
  sqlite3_free(table->zErrMsg);
  delete &table_of(table);
  return SQLITE_OK;
}

int end_transaction(sqlite3_vtab* table) {
  table_of(table).end_transaction();
  return SQLITE_OK;
}

void add_table_methods(sqlite3_module& methods) {
  methods.xCreate = open_table<true>;
  methods.xConnect = open_table<false>;
  methods.xDisconnect = disconnect;
  methods.xDestroy = [](sqlite3_vtab* table) {
    const int code = guarded(table->zErrMsg, [&] { table_of(table).store.drop(); });
    return code == SQLITE_OK ? disconnect(table) : code;
  };
  methods.xRename = [](sqlite3_vtab* table, const char* name) {
    return guarded(table->zErrMsg, [&] { table_of(table).store.rename(name); });
  };
  methods.xShadowName = [](const char* suffix) {
    return static_cast<int>(std::ranges::any_of(
        kShadowNames, [&](const char* name) { return sqlite3_stricmp(name, suffix) == 0; }));
  };
}

// Savepoints need no method: see mirror.h.
void add_write_methods(sqlite3_module& methods) {
  methods.xUpdate = [](sqlite3_vtab* table, int argc, sqlite3_value** argv, sqlite3_int64* rowid) {
    return guarded(table->zErrMsg, [&] { *rowid = table_of(table).update({argv, argv + argc}); });
  };
  methods.xBegin = [](sqlite3_vtab* /*table*/) { return SQLITE_OK; };  // Without it, no xSync.
  methods.xSync = [](sqlite3_vtab* table) {
    return guarded(table->zErrMsg, [&] { table_of(table).before_commit(); });
  };
  methods.xCommit = end_transaction;
  methods.xRollback = end_transaction;
}

// SQLite calls this for a MATCH that it could not give to a plan.
void refuse_match(sqlite3_context* context, int /*argc*/, sqlite3_value** /*argv*/) {
  sqlite3_result_error(
      context,
      "this MATCH cannot be a search: write one \"embedding MATCH ?\" for each use "
      "of the table, joined to other conditions by AND. In an outer join, put it "
      "in this table's ON clause. Its value must not come from a table that CROSS "
      "JOIN or LEFT JOIN puts later",
      -1);
}

void add_read_methods(sqlite3_module& methods) {
  methods.xFindFunction = [](sqlite3_vtab* /*table*/, int /*argc*/, const char* name,
                             decltype(&refuse_match)* function, void** /*context*/) {
    *function = refuse_match;
    return static_cast<int>(sqlite3_stricmp(name, "match") == 0);
  };
  methods.xBestIndex = [](sqlite3_vtab* table, sqlite3_index_info* info) {
    int verdict = SQLITE_OK;
    const int code = guarded(table->zErrMsg, [&] { verdict = choose_plan(*info); });
    return code == SQLITE_OK ? verdict : code;
  };
  methods.xOpen = [](sqlite3_vtab* table, sqlite3_vtab_cursor** out) {
    return guarded(table->zErrMsg, [&] { *out = new Cursor(table_of(table)); });
  };
  methods.xClose = [](sqlite3_vtab_cursor* cursor) {
    delete &cursor_of(cursor);
    return SQLITE_OK;
  };
  methods.xFilter = [](sqlite3_vtab_cursor* cursor, int flags, const char* roles, int argc,
                       sqlite3_value** argv) {
    return guarded(cursor->pVtab->zErrMsg,
                   [&] { cursor_of(cursor).start(flags, roles, {argv, argv + argc}); });
  };
  methods.xNext = [](sqlite3_vtab_cursor* cursor) {
    return guarded(cursor->pVtab->zErrMsg, [&] { cursor_of(cursor).advance(); });
  };
  methods.xEof = [](sqlite3_vtab_cursor* cursor) {
    return static_cast<int>(!cursor_of(cursor).rowid());
  };
  methods.xColumn = [](sqlite3_vtab_cursor* cursor, sqlite3_context* out, int column) {
    return guarded(cursor->pVtab->zErrMsg, [&] { cursor_of(cursor).read(column, out); });
  };
  methods.xRowid = [](sqlite3_vtab_cursor* cursor, sqlite3_int64* rowid) {
    *rowid = *cursor_of(cursor).rowid();
    return SQLITE_OK;
  };
}

}  // namespace

const sqlite3_module& module() {
  static const sqlite3_module methods = [] {
    sqlite3_module made{.iVersion = 3};  // the first with xShadowName
    add_table_methods(made);
    add_write_methods(made);
    add_read_methods(made);
    return made;
  }();
  return methods;
}

}  // namespace faiss_aps::sqlite
