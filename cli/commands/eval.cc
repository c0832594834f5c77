// faiss-aps eval: builds an index in memory, and measures it beside stock FAISS.
#include <faiss/utils/distances.h>
#include <faiss/utils/utils.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>

#include "cli/commands/commands.h"
#include "cli/commands/setup.h"
#include "cli/evaluation/min_nprobe.h"
#include "cli/evaluation/mixture.h"
#include "cli/evaluation/truth.h"
#include "cli/reject.h"
#include "cli/report/progress.h"

namespace faiss_aps::cli {
namespace {

// The vectors and queries to measure on, and the index to build for them.
struct Data {
  Vectors base;
  Vectors queries;
  BuildOptions build;
};

// Takes evenly spaced rows out, so that the order of the file does not bias them.
Vectors hold_out(Vectors& base, size_t max_count) {
  constexpr size_t kHeldOut = 1000;
  if (base.rows < 2) reject("the base has one row, so none can be held out: pass --queries");
  Vectors queries(std::clamp<size_t>(base.rows / 10, 1, std::min(max_count, kHeldOut)),
                  base.columns);
  const size_t step = base.rows / queries.rows;
  size_t kept = 0;
  for (size_t row = 0; row < base.rows; ++row) {
    const bool held = row % step == step - 1 && row / step < queries.rows;
    std::memmove(held ? queries[row / step] : base[kept++], base[row],
                 sizeof(float) * base.columns);
  }
  base.rows = kept;
  base.values.resize(kept * base.columns);
  return queries;
}

Data load(const EvalOptions& options) {
  const Progress progress("reading");
  Data data;
  std::optional<VectorFile> file;
  if (options.base.file != kDemoData || std::filesystem::is_regular_file(kDemoData))
    file.emplace(options.base.file, Part::base, options.base.max_rows);
  data.base =
      file ? file->read<float>() : Mixture(128).draw(options.base.max_rows.value_or(200'000), 1);
  const std::string queries = queries_for(options.base, options.queries);
  data.queries = queries.empty()
                     ? hold_out(data.base, *options.queries.max_rows)
                     : VectorFile(queries, Part::queries, options.queries.max_rows).read<float>();
  data.build = with_defaults(options.build, data.base.rows, file ? &*file : nullptr);
  if (data.queries.columns != data.base.columns) {
    reject("the queries have dimension %d, and the base has %d", data.queries.columns,
           data.base.columns);
  }
  if (data.build.metric == "cosine") {
    for (Vectors* rows : {&data.base, &data.queries})
      faiss::fvec_renorm_L2(rows->columns, rows->rows, (*rows)[0]);
  }
  return data;
}

// Measures the recall, work and latency of one index at its present settings.
class Benchmark {
 public:
  Benchmark(faiss::Index& index, const Data& data, const Truth& truth, size_t k)
      : index_(index),
        queries_(data.queries),
        truth_(truth),
        labels_(queries_.rows, k),
        distances_(queries_.rows, k) {}

  // Searches all queries in one batch, and returns their recalls.
  std::vector<double> recalls() {
    search(0, queries_.rows);
    return truth_.recalls(labels_);
  }

  Json measure(const std::string& name) {
    const Progress progress("timing " + name);
    const auto n = static_cast<double>(queries_.rows);
    faiss::indexIVF_stats.reset();
    const std::vector<double> shares = recalls();
    const faiss::IndexIVFStats work = faiss::indexIVF_stats;
    const double batch = seconds([&] { search(0, queries_.rows); });
    std::vector<double> micros(queries_.rows);
    for (size_t row = 0; row < queries_.rows; ++row) {
      micros[row] = 1e6 * seconds([&] { search(row, 1); });
      if (row % 100 == 0) progress(static_cast<double>(row) / n);
    }
    std::array<size_t, 11> histogram{};  // by tenths; the last is exactly 1
    for (const double share : shares) ++histogram[static_cast<size_t>(10 * share + 1e-9)];
    return {{"recall",
             {{"mean", mean(shares)}, {"p10", percentile(shares, 0.1)}, {"histogram", histogram}}},
            {"lists_per_query", static_cast<double>(work.nlist) / n},
            {"vectors_per_query", static_cast<double>(work.ndis) / n},
            {"latency_us",
             {{"mean", mean(micros)},
              {"p50", percentile(micros, 0.5)},
              {"p99", percentile(micros, 0.99)}}},
            {"batch_qps", n / batch}};
  }

 private:
  void search(size_t first, size_t count) {
    index_.search(static_cast<idx_t>(count), queries_[first], labels_.d(), distances_[first],
                  labels_[first]);
  }

  faiss::Index& index_;
  const Vectors& queries_;
  const Truth& truth_;
  Labels labels_;
  Vectors distances_;
};

// The least nprobe whose recall is at least `goal`, found with the truth in hand.
size_t tune_nprobe(faiss::IndexIVF& ivf, Benchmark& benchmark, double goal) {
  const Progress progress("tuning stock nprobe");
  return min_nprobe(1, ivf.nlist, [&](size_t nprobe) {
    ivf.nprobe = nprobe;
    return mean(benchmark.recalls()) >= goal;
  });
}

}  // namespace

Json evaluate(const EvalOptions& options) {
  const Data data = load(options);
  const size_t k = std::min(options.k, data.base.rows);
  BuildOptions chosen = data.build;
  if (chosen.metric == "cosine") chosen.metric = "ip";  // The rows are of unit length by now.
  const IndexPtr index = make_index(chosen, data.base.columns);
  // This refuses an index that takes no target, before the long part.
  get_recall_target(index.get());
  const double build = seconds([&] {
    const Progress progress("building " + chosen.index);
    index->train(data.base.n(), data.base[0]);
    add_rows(*index, data.base);
  });
  const Truth truth = [&] {
    const Progress progress("finding exact neighbours");
    return Truth(data.base, data.queries, index->metric_type, k, std::cref(progress));
  }();

  Benchmark benchmark(*index, data, truth, k);
  // The first pass is what a new user gets. Later ones show the index once it knows the queries.
  const double first_recall = mean(benchmark.recalls());
  Json ours = benchmark.measure("faiss-aps");
  const Statistics stats = statistics(index.get());
  ours["first_pass_recall"] = first_recall;
  ours["reranked_per_query"] = stats.reranked_per_query;
  ours["estimated_recall"] = stats.estimated_recall;
  ours["d_eff"] = stats.d_eff;
  ours["audits"] = stats.audits;
  ours["bytes"] = stats.bytes.total();
  ours["simd"] = stats.simd;

  Adaptive& adaptive = *find_adaptive(index.get()).at(0);
  adaptive.adaptive = false;
  faiss::IndexIVF& ivf = adaptive.ivf();
  ivf.nprobe = tune_nprobe(ivf, benchmark, ours["recall"]["mean"]);
  Json stock = benchmark.measure("stock FAISS");
  stock["nprobe"] = ivf.nprobe;
  stock["build_options"] = faiss::get_compile_options();

  return {{"vectors", data.base.rows},
          {"dimension", data.base.columns},
          {"queries", data.queries.rows},
          {"metric", data.build.metric},
          {"index", chosen.index},
          {"k", k},
          {"recall_target", as_typed(stats.recall_target)},
          {"measure",
           "mean share of the exact top k returned, against the original vectors; ties count"},
          {"build_seconds", build},
          {"aps", ours},
          {"stock", stock}};
}

}  // namespace faiss_aps::cli
