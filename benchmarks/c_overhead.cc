// What the C API adds to a C++ search, and what SQL adds to C. Takes a data set's folder.
#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_format.h>
#include <faiss_aps/faiss_aps.h>
#include <faiss_aps/faiss_aps_c.h>
#include <sqlite3.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "cli/vector_file.h"

namespace {

using faiss_aps::cli::Vectors;
using Search = std::function<void(const float* query)>;

constexpr int kK = 10;
constexpr size_t kSmallRows = 10000;
constexpr size_t kRounds = 9;

class Database {
 public:
  Database(const std::filesystem::path& path, const Vectors& base) : bytes_(4 * base.d()) {
    check(sqlite3_open(path.c_str(), &db_));
    check(sqlite3_enable_load_extension(db_, 1));
    check(sqlite3_load_extension(db_, FAISS_APS_SQLITE, nullptr, nullptr));
    execute(absl::StrFormat("create virtual table v using faiss_aps(dim=%d); begin", base.d()));
    prepare("insert into v values (?)");
    for (size_t row = 0; row < base.rows; ++row) run(base[row]);
    execute("commit");
    prepare("select rowid, distance from v where embedding match ? and k = 10 and recall = 0.95");
  }
  ~Database() {
    sqlite3_finalize(statement_);
    sqlite3_close(db_);
  }
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;

  void execute(const std::string& sql) {
    check(sqlite3_exec(db_, sql.c_str(), nullptr, nullptr, nullptr));
  }

  void run(const float* vector) {
    sqlite3_bind_blob(statement_, 1, vector, bytes_, SQLITE_STATIC);
    while (sqlite3_step(statement_) == SQLITE_ROW) {
      sqlite3_column_int64(statement_, 0);
      sqlite3_column_double(statement_, 1);
    }
    check(sqlite3_reset(statement_));
  }

 private:
  void prepare(const char* sql) {
    sqlite3_finalize(statement_);
    check(sqlite3_prepare_v2(db_, sql, -1, &statement_, nullptr));
  }

  void check(int code) {
    if (code != SQLITE_OK) throw std::runtime_error(sqlite3_errmsg(db_));
  }

  int bytes_;
  sqlite3* db_ = nullptr;
  sqlite3_stmt* statement_ = nullptr;
};

double micros_per_query(const Search& search, const Vectors& queries) {
  const auto start = std::chrono::steady_clock::now();
  for (size_t row = 0; row < queries.rows; ++row) search(queries[row]);
  const std::chrono::duration<double, std::micro> spent = std::chrono::steady_clock::now() - start;
  return spent.count() / static_cast<double>(queries.rows);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// After a pass each that warms them up, they take turns to go first.
void compare(size_t rows, const char* name, const std::array<Search, 2>& pair,
             const Vectors& queries) {
  for (const Search& search : pair) micros_per_query(search, queries);
  std::array<std::vector<double>, 2> micros;
  std::vector<double> ratios;
  for (size_t round = 0; round < kRounds; ++round) {
    for (const size_t side : {round % 2, 1 - round % 2})
      micros[side].push_back(micros_per_query(pair[side], queries));
    ratios.push_back(micros[0].back() / micros[1].back());
  }
  absl::PrintF("| %d | %s | %.1f | %.1f | %.3f |\n", rows, name, median(micros[0]),
               median(micros[1]), median(ratios));
}

void measure(const Vectors& base, const Vectors& queries) {
  FaissApsCall call{};
  const auto check = [&call](int status) {
    if (status != FAISS_APS_OK) throw std::runtime_error(call.message);
  };
  FaissApsIndex* handle = nullptr;
  check(faiss_aps_index_factory(&handle, base.d(), "Maintain,IVF,APS", FAISS_APS_METRIC_L2, &call));
  const std::unique_ptr<faiss::Index> index(reinterpret_cast<faiss::Index*>(handle));
  check(faiss_aps_add(handle, base.n(), base[0], &call));
  std::array<float, kK> distances{};
  std::array<int64_t, kK> labels{};
  const Search cxx = [&](const float* x) {
    index->search(1, x, kK, distances.data(), labels.data());
  };
  const Search c = [&](const float* x) {
    check(faiss_aps_search(handle, 1, x, kK, distances.data(), labels.data(), &call));
  };
  compare(base.rows, "C, C++", {c, cxx}, queries);

  const auto path = std::filesystem::temp_directory_path() / "faiss_aps_c_overhead.db";
  std::filesystem::remove(path);
  const absl::Cleanup discard = [&] { std::filesystem::remove(path); };
  Database database(path, base);
  const Search sql = [&](const float* x) { database.run(x); };
  compare(base.rows, "SQL with a rollback journal, C", {sql, c}, queries);
  database.execute("pragma journal_mode = wal");
  compare(base.rows, "SQL with WAL, C", {sql, c}, queries);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("give a folder with base.npy and queries.npy");
  const std::filesystem::path folder = argv[1];
  const Vectors base = faiss_aps::cli::read_matrix<float>(folder / "base.npy");
  const Vectors queries = faiss_aps::cli::read_matrix<float>(folder / "queries.npy");
  absl::PrintF("| Rows | A, B | A, us | B, us | A / B |\n|---|---|---|---|---|\n");
  measure(base.slice(0, std::min(kSmallRows, base.rows)), queries);
  measure(base, queries);
} catch (const std::exception& error) {
  absl::FPrintF(stderr, "%s\n", error.what());
  return 1;
}
