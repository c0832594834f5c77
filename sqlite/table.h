// The virtual table: its columns, its writes, and what it does at a commit.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sqlite/mirror.h"
#include "sqlite/options.h"
#include "sqlite/store.h"

namespace faiss_aps::sqlite {

// A hidden column makes its name ambiguous in a join, and many tables have a column `label`.
inline constexpr const char* kDeclaration =
    "CREATE TABLE x(embedding BLOB, distance REAL HIDDEN, k INTEGER HIDDEN, recall REAL HIDDEN, "
    "confidence REAL HIDDEN, command HIDDEN, query_label TEXT HIDDEN)";

enum Column : int8_t {
  kRowid = -1,
  kEmbedding,
  kDistance,
  kK,
  kRecall,
  kConfidence,
  kCommand,
  kLabel
};

/// A statistics function reaches a table by comparing `command` with a pointer to one of these.
struct StatisticsCall {
  std::optional<std::string> label;  ///< empty for all searches
  std::string json;                  ///< the table's answer
};
inline constexpr const char* kStatisticsPointer = "faiss_aps_statistics";

class Table : public sqlite3_vtab {
 public:
  Table(sqlite3* db, const char* schema, const char* name, Options parsed);

  const Options options;
  Store store;
  Mirror mirror;

  /// Throws if the tables are of another version.
  void check_version();

  /// The index to search. Valid until the next call.
  FaissApsIndex* index();

  /// Takes xUpdate's arguments, and returns the rowid of a new row.
  int64_t update(std::span<sqlite3_value*> arguments);

  void before_commit();
  void end_transaction();

  /// As JSON: of all searches, or of those with a label.
  std::string statistics(const std::optional<std::string>& label);

 private:
  void run_command(sqlite3_value* command, sqlite3_value* embedding);
  void make_way(int64_t id);

  std::vector<float> vector_;
  std::vector<float> sample_;  // the queries that this transaction calibrates on, at its commit
  bool version_is_checked_ = false;
  std::optional<int64_t> written_identity_;  // set by a transaction's first write
  bool erased_ = false;                      // by this transaction
};

}  // namespace faiss_aps::sqlite
