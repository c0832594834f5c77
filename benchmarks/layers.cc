#include "benchmarks/layers.h"

#include <absl/strings/str_format.h>
#include <faiss/impl/AuxIndexStructures.h>
#include <faiss_aps/faiss_aps.h>
#include <faiss_aps/faiss_aps_c.h>
#include <sqlite3.h>

#include <array>
#include <cmath>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace faiss_aps::benchmarks {
namespace {

using std::filesystem::path;

struct Answer {
  std::array<float, kK> distances{};
  std::array<int64_t, kK> labels{};
};

class Cxx final : public Layer, Answer {
 public:
  explicit Cxx(faiss::Index& index) : index_(dynamic_cast<IndexMaintained&>(index)) {}

  void search(const float* query) override {
    index_.search(1, query, kK, distances.data(), labels.data());
  }
  void search_among(const float* query, Ids ids) override {
    filtered(query, faiss::IDSelectorBatch(ids.size(), ids.data()));
  }
  void search_below(const float* query, int64_t end) override {
    filtered(query, faiss::IDSelectorRange(0, end));
  }
  void range_search(const float* query, float squared_radius) override {
    faiss::RangeSearchResult result(1);
    index_.range_search(1, query, squared_radius, &result);
  }
  void add(const float* x, Ids ids) override {
    index_.add_with_ids(std::ssize(ids), x, ids.data());
  }
  void upsert(const float* x, Ids ids) override { index_.upsert(std::ssize(ids), x, ids.data()); }
  void remove(Ids ids) override {
    index_.remove_ids(faiss::IDSelectorBatch(ids.size(), ids.data()));
  }
  void save(const path& file) override { faiss_aps::write_index(&index_, file.c_str()); }
  void load(const path& file) override { delete faiss_aps::read_index(file.c_str()); }

 private:
  template <class Selector>
  void filtered(const float* query, Selector selector) {
    SearchParametersAPS parameters;
    parameters.sel = &selector;
    index_.search(1, query, kK, distances.data(), labels.data(), &parameters);
  }

  IndexMaintained& index_;
};

class C final : public Layer, Answer {
 public:
  explicit C(faiss::Index& index) : index_(reinterpret_cast<FaissApsIndex*>(&index)) {}

  void search(const float* query) override {
    call(faiss_aps_search, index_, 1, query, kK, distances.data(), labels.data());
  }
  void search_among(const float* query, Ids ids) override { filtered(query, listed(ids).get()); }
  void search_below(const float* query, int64_t end) override {
    filtered(query, filter(faiss_aps_filter_range, 0, end).get());
  }
  void range_search(const float* query, float squared_radius) override {
    FaissApsRangeResult* result = nullptr;
    call(faiss_aps_range_result_new, &result, 1);
    call(faiss_aps_range_search, index_, 1, query, squared_radius, result);
    faiss_aps_range_result_free(result);
  }
  void add(const float* x, Ids ids) override {
    call(faiss_aps_add_with_ids, index_, std::ssize(ids), x, ids.data());
  }
  void upsert(const float* x, Ids ids) override {
    call(faiss_aps_upsert, index_, std::ssize(ids), x, ids.data());
  }
  void remove(Ids ids) override { call(faiss_aps_remove_ids, index_, listed(ids).get(), nullptr); }
  void save(const path& file) override { call(faiss_aps_write_index_fname, index_, file.c_str()); }
  void load(const path& file) override {
    FaissApsIndex* loaded = nullptr;
    call(faiss_aps_read_index_fname, file.c_str(), 0, &loaded);
    faiss_aps_free(loaded);
  }

 private:
  using Filter = std::unique_ptr<FaissApsFilter, decltype(&faiss_aps_filter_free)>;

  template <class Function, class... Arguments>
  void call(Function function, Arguments... arguments) {
    if (function(arguments..., &call_) != FAISS_APS_OK) throw std::runtime_error(call_.message);
  }

  template <class Function, class... Arguments>
  Filter filter(Function make, Arguments... arguments) {
    FaissApsFilter* made = nullptr;
    call(make, &made, arguments...);
    return {made, faiss_aps_filter_free};
  }

  Filter listed(Ids ids) { return filter(faiss_aps_filter_ids, ids.size(), ids.data()); }

  void filtered(const float* query, const FaissApsFilter* among) {
    FaissApsParameters* parameters = nullptr;
    call(faiss_aps_parameters_new, &parameters);
    call(faiss_aps_parameters_set_filter, parameters, among);
    call(faiss_aps_search_with_params, index_, 1, query, kK, parameters, distances.data(),
         labels.data());
    faiss_aps_parameters_free(parameters);
  }

  FaissApsIndex* index_;
  FaissApsCall call_{};
};

class Sql final : public Layer {
 public:
  Sql(const path& file, int d, const char* journal) : d_(d) {
    check(sqlite3_open(file.c_str(), &db_));
    check(sqlite3_enable_load_extension(db_, 1));
    check(sqlite3_load_extension(db_, FAISS_APS_SQLITE, nullptr, nullptr));
    const std::string start = absl::StrFormat(
        "pragma journal_mode = %s; pragma synchronous = off; "
        "create virtual table v using faiss_aps(dim=%d); create table kept(id integer primary key)",
        journal, d);
    check(sqlite3_exec(db_, start.c_str(), nullptr, nullptr, nullptr));
  }
  ~Sql() override {
    for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
    sqlite3_close(db_);
  }
  Sql(const Sql&) = delete;
  Sql& operator=(const Sql&) = delete;

  // A connection keeps its answers until a row is written. The search indexes that write.
  void forget_answers() override {
    run("update v set embedding = embedding where rowid = 0");
    search(std::vector<float>(d_).data());
  }

  void search(const float* query) override {
    run("select rowid, distance from v where embedding match ? and k = 10 and recall = 0.95",
        query);
  }
  void search_among(const float* query, Ids ids) override {
    if (!std::exchange(has_kept_, true)) write("insert into kept values (?2)", nullptr, ids);
    run("select rowid, distance from v where embedding match ? and k = 10 and rowid in kept",
        query);
  }
  void search_below(const float* query, int64_t end) override {
    run("select rowid, distance from v where embedding match ? and k = 10 and rowid < ?", query,
        static_cast<double>(end));
  }
  void range_search(const float* query, float squared_radius) override {
    run("select rowid, distance from v where embedding match ? and distance < ?", query,
        std::sqrt(squared_radius));
  }
  void add(const float* x, Ids ids) override {
    write("insert into v(embedding, rowid) values (?, ?)", x, ids);
  }
  void upsert(const float* x, Ids ids) override {
    write("insert or replace into v(embedding, rowid) values (?, ?)", x, ids);
  }
  void remove(Ids ids) override { write("delete from v where rowid = ?2", nullptr, ids); }
  void save(const path& /*file*/) override {}
  void load(const path& /*file*/) override {}

 private:
  void write(const char* sql, const float* x, Ids ids) {
    run("begin");
    for (size_t row = 0; row < ids.size(); ++row)
      run(sql, x != nullptr ? x + row * d_ : nullptr, static_cast<double>(ids[row]));
    run("commit");
  }

  // Binding a parameter that the statement lacks does nothing.
  void run(const char* sql, const float* vector = nullptr, double number = 0) {
    sqlite3_stmt*& statement = statements_[sql];
    if (statement == nullptr) check(sqlite3_prepare_v2(db_, sql, -1, &statement, nullptr));
    sqlite3_bind_blob(statement, 1, vector, d_ * static_cast<int>(sizeof(float)), SQLITE_STATIC);
    sqlite3_bind_double(statement, 2, number);
    while (sqlite3_step(statement) == SQLITE_ROW) {
      sqlite3_column_int64(statement, 0);
      sqlite3_column_double(statement, 1);
    }
    check(sqlite3_reset(statement));
  }

  void check(int code) {
    if (code != SQLITE_OK) throw std::runtime_error(sqlite3_errmsg(db_));
  }

  int d_;
  bool has_kept_ = false;
  sqlite3* db_ = nullptr;
  std::map<const char*, sqlite3_stmt*> statements_;  // by the address of the literal
};

}  // namespace

std::unique_ptr<Layer> cxx_layer(faiss::Index& index) { return std::make_unique<Cxx>(index); }
std::unique_ptr<Layer> c_layer(faiss::Index& index) { return std::make_unique<C>(index); }

std::unique_ptr<Layer> sql_layer(const path& path, int d, const char* journal) {
  return std::make_unique<Sql>(path, d, journal);
}

}  // namespace faiss_aps::benchmarks
