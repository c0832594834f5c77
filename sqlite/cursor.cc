#include "sqlite/cursor.h"

#include <vector>

namespace faiss_aps::sqlite {

void Cursor::start(int flags, const char* roles, std::span<sqlite3_value*> values) {
  rowid_.reset();
  nearest_.reset();
  scanning_.reset();
  table_.check_version();
  flags_ = flags;
  query_ = read_query(flags, roles, values, table_.options);
  const Rowids& rowids = query_.rowids;
  if (query_.statistics != nullptr) {
    query_.statistics->json = table_.statistics(query_.statistics->label);
  } else if ((flags & kSearch) != 0) {
    nearest_.emplace(table_, query_, (flags & kByDistance) != 0);
    take_hit();
  } else if (rowids.least == rowids.most) {
    if (table_.store.contains(rowids.least)) rowid_ = rowids.least;
  } else {
    if (!scan_ || flags != scan_flags_)
      scan_ = table_.store.scan((flags & kReadsEmbedding) != 0, (flags & kDescending) != 0);
    scan_flags_ = flags;
    scanning_.emplace(*scan_, rowids.least, rowids.most);
    advance();
  }
}

void Cursor::take_hit() {
  if (const Hit* hit = nearest_->current()) rowid_ = hit->id;
}

void Cursor::advance() {
  rowid_.reset();
  if (nearest_) {
    nearest_->advance();
    take_hit();
  } else if (scanning_ && scanning_->step()) {
    rowid_ = scanning_->integer(0);
  }
}

void Cursor::read_embedding(sqlite3_context* out) {
  if (scanning_ && (scan_flags_ & kReadsEmbedding) != 0) {
    const std::string_view bytes = scanning_->bytes(1);
    sqlite3_result_blob64(out, bytes.data(), bytes.size(), SQLITE_TRANSIENT);
  } else if (std::vector<float> vector(table_.options.dim); table_.store.get(*rowid_, vector)) {
    sqlite3_result_blob64(out, vector.data(), vector.size() * sizeof(float), SQLITE_TRANSIENT);
  }
}

// NULL for a missing value would silently fail a condition that SQLite has not shown to the plan.
void Cursor::read(int column, sqlite3_context* out) {
  if (column == kEmbedding) {
    read_embedding(out);
  } else if (column == kCommand || sqlite3_vtab_nochange(out) != 0) {
    return;
  } else if (column == kDistance && nearest_) {
    sqlite3_result_double(out, nearest_->current()->distance);
  } else if (column == kK && query_.k) {
    sqlite3_result_int64(out, *query_.k);
  } else if (column == kRecall && query_.recall) {
    sqlite3_result_double(out, *query_.recall);
  } else if (column == kConfidence && query_.confidence) {
    sqlite3_result_double(out, *query_.confidence);
  } else if (column == kLabel && query_.label) {
    sqlite3_result_text(out, query_.label->c_str(), -1, SQLITE_TRANSIENT);
  } else if (nearest_ || (flags_ & kUpdates) == 0) {  // An older UPDATE FROM reads all columns.
    refuse_unset(column, nearest_.has_value());
  }
}

}  // namespace faiss_aps::sqlite
