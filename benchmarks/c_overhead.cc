// What the C API adds to each operation of C++, and what SQL adds to C, on one thread.
//
//   c_overhead FOLDER [ROWS]          the table, for a data set's base.npy and queries.npy
//   c_overhead FOLDER ROWS INDEX      for bindings.py: saves the index, prints the radius, and then
//                                     answers each line of the input with the times of a C++ pass
#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <faiss_aps/faiss_aps.h>
#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <iostream>
#include <numeric>
#include <string>
#include <vector>

#include "benchmarks/layers.h"
#include "cli/files/vector_file.h"

namespace {

namespace fs = std::filesystem;
using namespace faiss_aps::benchmarks;
using faiss_aps::cli::Vectors;

constexpr size_t kQueries = 200;   // in one pass, and as many single writes
constexpr size_t kBatch = 1000;    // rows in a large write
constexpr size_t kListed = 1000;   // ids in a filter
constexpr int64_t kInRadius = 50;  // for the median query

struct Step {
  const char* name;
  size_t calls;
  std::function<void(Layer&, size_t call)> work;
  size_t rows_per_call = 1;
};

// Steps that leave the index with the rows that it had.
struct Group {
  std::vector<Step> steps;
  size_t rounds = 21;
  bool is_write = false;
  bool has_sql = true;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

std::vector<int64_t> numbers(size_t first, size_t count, size_t step = 1) {
  std::vector<int64_t> ids(count);
  for (size_t i = 0; i < count; ++i) ids[i] = static_cast<int64_t>(first + i * step);
  return ids;
}

class Bench {
 public:
  Bench(const fs::path& folder, size_t rows, fs::path scratch)
      : base_(faiss_aps::cli::read_matrix<float>(folder / "base.npy")),
        queries_(faiss_aps::cli::read_matrix<float>(folder / "queries.npy")),
        rows_(std::min(rows, base_.rows)),
        scratch_(std::move(scratch)),
        index_(faiss_aps::index_factory(base_.d(), "Maintain,IVF,APS")),
        listed_(numbers(0, kListed, rows_ / kListed)),
        fresh_(numbers(rows_, kBatch)) {
    cxx_->add(base_[0], numbers(0, rows_));
    Vectors distances(kQueries, kInRadius);
    faiss_aps::cli::Labels labels(kQueries, kInRadius);
    index_->search(kQueries, queries_[0], kInRadius, distances[0], labels[0]);
    std::vector<double> last(kQueries);
    for (size_t row = 0; row < kQueries; ++row) last[row] = distances[row][kInRadius - 1];
    radius_ = static_cast<float>(median(last));
  }

  void print_table() {
    const std::unique_ptr<Layer> c = c_layer(*index_);
    const std::unique_ptr<Layer> wal = database("wal");
    const std::unique_ptr<Layer> journal = database("delete");
    absl::PrintF("| %d rows | C++, us | C / C++ | SQL / C, WAL | SQL / C, rollback journal |\n",
                 rows_);
    absl::PrintF("|---|---|---|---|---|\n");
    for (const Group& group : groups()) {
      const Comparison native =
          group.is_write ? compare_on_twins(group) : compare(group, *c, *cxx_);
      std::vector<Comparison> sql;
      if (group.has_sql) sql = {compare(group, *wal, *c), compare(group, *journal, *c)};
      for (size_t i = 0; i < group.steps.size(); ++i) {
        absl::PrintF("| %s | %.1f | %.3f |", group.steps[i].name, native[i].micros,
                     native[i].ratio);
        for (const Comparison& each : sql) absl::PrintF(" %.2f |", each[i].ratio);
        std::cout << (sql.empty() ? " | |\n" : "\n") << std::flush;
      }
    }
  }

  // A line names a group by its first step. With audits off, both sides do the same work.
  void serve(const fs::path& file) {
    faiss_aps::find_adaptive(index_.get()).at(0)->learning = false;
    cxx_->save(file);
    index_.reset(faiss_aps::read_index(file.c_str()));
    cxx_ = cxx_layer(*index_);
    std::cout << absl::StrFormat("%.9g\n", radius_) << std::flush;
    std::vector<Group> all = groups();
    all.push_back({{{"search a batch", 1, [this](Layer&, size_t) { search_batch(); }, kQueries}}});
    for (std::string name; std::getline(std::cin, name);) {
      const auto group = std::ranges::find(all, name, [](auto& g) { return g.steps[0].name; });
      if (group == all.end()) throw std::runtime_error("no such step: " + name);
      std::cout << absl::StrJoin(pass(*group, *cxx_), " ") << '\n' << std::flush;
    }
  }

 private:
  struct Outcome {
    double micros;  // of the second side
    double ratio;
  };
  using Comparison = std::vector<Outcome>;

  void search_batch() {
    Vectors distances(kQueries, kK);
    faiss_aps::cli::Labels labels(kQueries, kK);
    index_->search(kQueries, queries_[0], kK, distances[0], labels[0]);
  }

  std::unique_ptr<Layer> database(const char* journal) {
    std::unique_ptr<Layer> sql = sql_layer(scratch_ / journal, base_.d(), journal);
    sql->add(base_[0], numbers(0, rows_));
    return sql;
  }

  Group writes(std::array<const char*, 3> names, size_t calls, size_t rows) {
    const auto ids = [this, rows](size_t call) { return Layer::Ids(&fresh_[call * rows], rows); };
    const auto add = [this, ids](Layer& to, size_t i) { to.add(queries_[i], ids(i)); };
    const auto upsert = [this, ids](Layer& to, size_t i) {
      to.upsert(queries_[kBatch + i], ids(i));
    };
    const auto remove = [ids](Layer& from, size_t i) { from.remove(ids(i)); };
    return {.steps = {{names[0], calls, add, rows},
                      {names[1], calls, upsert, rows},
                      {names[2], calls, remove, rows}},
            .rounds = 13,
            .is_write = true};
  }

  std::vector<Group> groups() {
    const auto queries = [this](const char* name, size_t rounds, auto work) {
      const auto one = [this, work](Layer& in, size_t i) { work(in, queries_[i]); };
      return Group{{{name, kQueries, one}}, rounds};
    };
    const auto save = [this](Layer& from, size_t) { from.save(scratch_ / "index"); };
    const auto load = [this](Layer& to, size_t) { to.load(scratch_ / "index"); };
    const auto half = static_cast<int64_t>(rows_ / 2);
    return {
        queries("search", 61, [](Layer& in, auto* x) { in.search(x); }),
        queries("search among ids", 11,
                [this](Layer& in, auto* x) { in.search_among(x, listed_); }),
        queries("search half the ids", 21,
                [half](Layer& in, auto* x) { in.search_below(x, half); }),
        queries("range search", 21, [this](Layer& in, auto* x) { in.range_search(x, radius_); }),
        writes({"add one", "upsert one", "remove one"}, kQueries, 1),
        writes({"add many", "upsert many", "remove many"}, 1, kBatch),
        {.steps = {{"save", 1, save}, {"load", 1, load}}, .rounds = 5, .has_sql = false}};
  }

  // Microseconds for each row. A table indexes its writes at the next search, so one is included.
  std::vector<double> pass(const Group& group, Layer& layer) const {
    layer.forget_answers();
    std::vector<double> micros;
    for (const Step& step : group.steps) {
      const auto start = std::chrono::steady_clock::now();
      for (size_t call = 0; call < step.calls; ++call) step.work(layer, call);
      if (group.is_write) layer.search(queries_[0]);
      const std::chrono::duration<double, std::micro> spent =
          std::chrono::steady_clock::now() - start;
      micros.push_back(spent.count() / static_cast<double>(step.calls * step.rows_per_call));
    }
    return micros;
  }

  // Medians, after the passes that audits slow down. The sides take turns to go first.
  Comparison compare(const Group& group, Layer& first, Layer& second) const {
    const std::array sides{&first, &second};
    for (size_t round = 0; round < group.rounds / 2; ++round) pass(group, *sides[round % 2]);
    std::vector<std::vector<double>> micros(group.steps.size());
    std::vector<std::vector<double>> ratios(group.steps.size());
    for (size_t round = 0; round < group.rounds; ++round) {
      std::array<std::vector<double>, 2> times;
      for (const size_t side : {round % 2, 1 - round % 2}) times[side] = pass(group, *sides[side]);
      for (size_t i = 0; i < micros.size(); ++i) {
        micros[i].push_back(times[1][i]);
        ratios[i].push_back(times[0][i] / times[1][i]);
      }
    }
    Comparison out;
    for (size_t i = 0; i < micros.size(); ++i)
      out.push_back({median(micros[i]), median(ratios[i])});
    return out;
  }

  // On one index, the maintenance that one side's writes call for would fall on the other's.
  Comparison compare_on_twins(const Group& group) const {
    const std::unique_ptr<faiss::Index> one(faiss_aps::clone_index(index_.get()));
    const std::unique_ptr<faiss::Index> other(faiss_aps::clone_index(index_.get()));
    return compare(group, *c_layer(*one), *cxx_layer(*other));
  }

  Vectors base_;
  Vectors queries_;
  size_t rows_;
  fs::path scratch_;
  std::unique_ptr<faiss::Index> index_;
  std::unique_ptr<Layer> cxx_ = cxx_layer(*index_);
  std::vector<int64_t> listed_;
  std::vector<int64_t> fresh_;
  float radius_ = 0;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2 || argc > 4) throw std::runtime_error("usage: c_overhead FOLDER [ROWS [INDEX]]");
  omp_set_num_threads(1);
  const fs::path scratch = fs::temp_directory_path() / absl::StrFormat("c_overhead.%d", getpid());
  fs::create_directory(scratch);
  const absl::Cleanup discard = [&] { fs::remove_all(scratch); };
  Bench bench(argv[1], argc > 2 ? std::stoul(argv[2]) : SIZE_MAX, scratch);
  argc > 3 ? bench.serve(argv[3]) : bench.print_table();
} catch (const std::exception& error) {
  absl::FPrintF(stderr, "%s\n", error.what());
  return 1;
}
