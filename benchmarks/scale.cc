// The CPU time and peak memory of each stage in an index's life, on one thread. Run it at two
// sizes to see what grows faster than its job. The vectors are drawn as they are added, so the
// memory is the index's.
#include <absl/functional/function_ref.h>
#include <absl/strings/str_format.h>
#include <faiss_aps/faiss_aps.h>
#include <malloc.h>
#include <omp.h>

#include <ctime>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <memory>
#include <numeric>
#include <string>

#include "cli/evaluation/exact_search.h"
#include "cli/evaluation/mixture.h"

namespace faiss_aps {
namespace {

constexpr int kD = 128;
constexpr size_t kK = 10;
constexpr size_t kQueries = 1000;
constexpr size_t kBatch = 50'000;
constexpr size_t kSamplePerList = 64;

double cpu_seconds(absl::FunctionRef<void()> work) {
  const std::clock_t start = std::clock();
  work();
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

// The most resident memory since the last call.
size_t peak_megabytes() {
  std::ifstream status("/proc/self/status");
  size_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << "5";
  return kibibytes * 1024 / 1'000'000;
}

void report(std::string_view stage, double seconds, size_t items, std::string_view note = "") {
  absl::PrintF("%-28s %9.3f s %10.2f us each %6d MB  %s\n", stage, seconds,
               1e6 * seconds / static_cast<double>(items), peak_megabytes(), note);
  std::fflush(stdout);
}

void measure(std::string_view stage, size_t items, absl::FunctionRef<void()> work) {
  report(stage, cpu_seconds(work), items);
}

class Life {
 public:
  Life(size_t n, const char* description)
      : n_(n), index_(faiss_aps::index_factory(kD, description)) {}

  void build() {
    const size_t nlist = ivf().nlist;
    {
      const cli::Vectors sample = source_.draw(kSamplePerList * nlist, 1);
      measure("train", sample.rows, [&] { index_->train(sample.n(), sample[0]); });
    }
    std::vector<int64_t> ids(kBatch);
    double seconds = 0;
    for (size_t first = 0; first < n_; first += kBatch) {
      const cli::Vectors batch = source_.draw(kBatch, 10 + first);
      std::iota(ids.begin(), ids.end(), first);
      seconds += cpu_seconds([&] { index_->add(batch.n(), batch[0]); });
      truth_.add(batch, ids);
    }
    report("add, with its calibrations", seconds, n_);
    const cli::Vectors sample = source_.draw(kQueries, 3);
    measure("calibrate", 1, [&] { calibrate(index_.get(), sample.n(), sample[0]); });
  }

  void search() {
    cli::Vectors distances(kQueries, kK);
    cli::Labels labels(kQueries, kK);
    const auto ask = [&](const cli::Vectors& queries) {
      for (size_t i = 0; i < kQueries; ++i)
        index_->search(1, queries[i], kK, distances[i], labels[i]);
    };
    ask(source_.draw(kQueries, 4));  // The first queries are audited.
    const size_t audits = statistics(index_.get()).audits;
    const double seconds = cpu_seconds([&] { ask(queries_); });
    double found = 0;
    for (size_t i = 0; i < kQueries; ++i) {
      for (const cli::Neighbour& wanted : truth_.nearest(i))
        found += static_cast<double>(std::count(labels[i], labels[i + 1], wanted.id));
    }
    report("search", seconds, kQueries,
           absl::StrFormat("recall %.3f, %d lists, %d audits", found / (kQueries * kK), ivf().nlist,
                           statistics(index_.get()).audits - audits));
  }

  void save_and_load(const std::string& path) {
    const double seconds = cpu_seconds([&] { faiss_aps::write_index(index_.get(), path.c_str()); });
    index_ = nullptr;
    report("save", seconds, n_,
           absl::StrFormat("file of %d MB", std::filesystem::file_size(path) / 1'000'000));
    measure("load", n_, [&] { index_.reset(faiss_aps::read_index(path.c_str())); });
    std::filesystem::remove(path);
  }

  void maintain() {
    if (dynamic_cast<IndexMaintained*>(index_.get()) == nullptr) {
      measure("wrap in IndexMaintained", n_, [&] {
        auto outer = std::make_unique<IndexMaintained>(&ivf());
        outer->own_fields = index_.release() != nullptr;
        index_ = std::move(outer);
      });
    }
    measure("maintain", n_, [&] { faiss_aps::maintain(index_.get()); });
  }

  // Each includes the maintenance that rides on it.
  void change() {
    const auto tenth = static_cast<idx_t>(n_ / 10);
    measure("delete by id", kQueries, [&] {
      for (idx_t id = tenth; id < tenth + queries_.n(); ++id)
        index_->remove_ids(faiss::IDSelectorArray(1, &id));
    });
    measure("delete a tenth", tenth, [&] { index_->remove_ids(faiss::IDSelectorRange(0, tenth)); });
    const cli::Vectors clump = source_.draw(tenth, 5, 0, 4);
    measure("add a tenth in 4 blobs", tenth, [&] { index_->add(tenth, clump[0]); });
    measure("maintain after that", tenth, [&] { faiss_aps::maintain(index_.get()); });
  }

 private:
  faiss::IndexIVF& ivf() const { return find_adaptive(index_.get()).at(0)->ivf(); }

  size_t n_;
  std::unique_ptr<faiss::Index> index_;
  cli::Mixture source_{kD};
  cli::Vectors queries_ = source_.draw(kQueries, 2);
  cli::ExactSearch truth_{queries_, faiss::METRIC_L2, kK};
};

}  // namespace
}  // namespace faiss_aps

int main(int count, char** arguments) try {
  if (count != 4) throw std::invalid_argument("usage: scale VECTORS FACTORY_STRING SCRATCH_FILE");
  const size_t n = std::stoul(arguments[1]);
  if (n == 0 || n % faiss_aps::kBatch != 0)
    throw std::invalid_argument("VECTORS must be a multiple of 50000");
  omp_set_num_threads(1);
  faiss_aps::Life life(n, arguments[2]);
  life.build();
  life.search();
  life.save_and_load(arguments[3]);
  life.maintain();
  life.search();
  life.change();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
