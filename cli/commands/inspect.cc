// faiss-aps inspect: what an index is, the recall that it really gives, and why not more.
#include <faiss/utils/distances.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "cli/commands/commands.h"
#include "cli/commands/setup.h"
#include "cli/evaluation/evaluation.h"
#include "cli/evaluation/min_nprobe.h"
#include "cli/evaluation/truth.h"
#include "cli/files/index_file.h"
#include "cli/report/diagnosis.h"
#include "cli/report/progress.h"

namespace faiss_aps::cli {
namespace {

// A multi-index has millions of lists, and nobody probes more than this.
constexpr size_t kMaxProbes = 1 << 14;

// Bin b holds the sizes of b bits.
Json list_statistics(const faiss::InvertedLists& lists) {
  std::vector<double> sizes(lists.nlist);
  for (size_t list = 0; list < sizes.size(); ++list) sizes[list] = lists.list_size(list);
  const auto [smallest, largest] = std::ranges::minmax(sizes);
  const auto bin_of = [](double size) -> size_t {
    return std::bit_width(static_cast<size_t>(size));
  };
  std::vector<size_t> counts(bin_of(largest) + 1);
  std::vector<size_t> vectors(counts.size());
  for (const double size : sizes) {
    ++counts[bin_of(size)];
    vectors[bin_of(size)] += static_cast<size_t>(size);
  }
  Json histogram = Json::array();
  for (size_t bin = bin_of(smallest); bin < counts.size(); ++bin) {
    const size_t end = size_t{1} << bin;
    histogram.push_back(
        {{"from", end / 2}, {"to", end - 1}, {"lists", counts[bin]}, {"vectors", vectors[bin]}});
  }
  return {{"empty", counts[0]},
          {"mean", mean(sizes)},
          {"p50", static_cast<size_t>(percentile(sizes, 0.5))},
          {"p99", static_cast<size_t>(percentile(sizes, 0.99))},
          {"max", static_cast<size_t>(largest)},
          {"imbalance", lists.imbalance_factor()},
          {"histogram", histogram}};
}

Json spread(const std::vector<double>& recalls) {
  const double centre = mean(recalls);
  double squares = 0;
  for (const double recall : recalls) squares += (recall - centre) * (recall - centre);
  return {{"mean", centre},
          {"error", std::sqrt(squares) / recalls.size()},
          {"min", percentile(recalls, 0)},
          {"p10", percentile(recalls, 0.1)},
          {"p50", percentile(recalls, 0.5)},
          {"p90", percentile(recalls, 0.9)}};
}

// Empty if recall can be measured.
std::string obstacle(const IndexDescription& parts) {
  if (parts.ivf == nullptr)
    return "This is not an IVF index, so it has no lists or nprobe to judge.";
  if (parts.ivf->invlists == nullptr) return "It was saved without its lists.";
  if (parts.outer->ntotal == 0)
    return parts.outer->is_trained ? "It holds no vectors." : "It is not trained, and is empty.";
  if (parts.maintained != nullptr && parts.ivf->ntotal == 0)
    return "It has too few vectors to train on, so it keeps them in full and searches exactly.";
  if (parts.ivf->invlists->compute_ntotal() < 2) return "It has too few vectors to measure recall.";
  const faiss::MetricType metric = parts.outer->metric_type;
  if (metric != faiss::METRIC_L2 && metric != faiss::METRIC_INNER_PRODUCT)
    return "Recall is measured only for L2 and inner product.";
  return "";
}

// No rows if there is no file of them.
Vectors read_queries(const InspectOptions& options, const IndexDescription& whole,
                     const IndexUnderTest& tested) {
  const std::string name = queries_for(options.base, options.queries);
  if (name.empty()) return {};
  const VectorFile file(name, Part::queries, options.queries.max_rows);
  check_dimension(file, *whole.outer);
  Vectors queries = file.read<float>();
  if (tested.normalised) faiss::fvec_renorm_L2(queries.columns, queries.rows, queries[0]);
  return whole.transformed(std::move(queries), tested.parts.transforms.size());
}

// Runs the evaluation at settings other than the saved ones. The file is not touched.
class NprobeSweep {
 public:
  NprobeSweep(const IndexUnderTest& tested, const Evaluation& evaluation)
      : tested_(tested),
        evaluation_(evaluation),
        max_nprobe_(std::min(tested.parts.ivf->nlist, kMaxProbes)) {}

  std::vector<double> at_fixed(size_t nprobe) const {
    if (tested_.parts.adaptive != nullptr) tested_.parts.adaptive->adaptive = false;
    tested_.parts.ivf->nprobe = nprobe;
    return evaluation_.recalls();
  }

  // A scan of all lists takes long, and those past the last true neighbour add nothing.
  double ceiling(double goal) const {
    const double nearly_all = goal < 0.99 ? 0.998 : 1;
    if (tested_.lossless) return 1;
    Adaptive* ours = tested_.parts.adaptive;
    if (ours == nullptr || ours->statistics().bytes.originals == 0)
      return mean(at_fixed(reaching(nearly_all)));
    ours->adaptive = true;  // The stock search would not re-rank.
    tested_.parts.ivf->nprobe = tested_.parts.ivf->nlist;
    return mean(evaluation_.recalls());
  }

  size_t nprobe_for(double recall) const {
    if (tested_.lossless) return reaching(recall);
    return min_nprobe(reaching(recall), max_nprobe_,
                      [&](size_t nprobe) { return mean(at_fixed(nprobe)) >= recall; });
  }

 private:
  size_t reaching(double share) const {
    return min_nprobe(1, max_nprobe_, [&](size_t nprobe) {
      return evaluation_.coverage(nprobe).neighbours >= share;
    });
  }

  const IndexUnderTest& tested_;
  const Evaluation& evaluation_;
  size_t max_nprobe_;
};

// What is known before any search.
Measurements expectations(const IndexDescription& parts, const InspectOptions& options,
                          const Json& summary) {
  Measurements seen{.goal = as_typed(options.recall.value_or(kDefaultRecallTarget)),
                    .nprobe = std::clamp<size_t>(parts.ivf->nprobe, 1, parts.ivf->nlist),
                    .has_refinement = parts.refine != nullptr,
                    .has_lossy_transform = !parts.keeps_neighbours()};
  if (parts.adaptive == nullptr || !parts.adaptive->adaptive) return seen;
  seen.target = summary["recall_target"];
  float& named = parts.adaptive->recall_target;
  if (!options.recall && named != kAutomaticTarget) seen.goal = as_typed(named);
  // A search would refuse it, and the ceiling is what is being looked for.
  if (summary.value("ceiling", 1.0) < *seen.target) named = kAutomaticTarget;
  return seen;
}

Measurements measure(const IndexUnderTest& tested, const Evaluation& evaluation, Measurements seen,
                     Json& report) {
  const Progress progress("measuring recall");
  const NprobeSweep sweep(tested, evaluation);
  const Json recall = spread(evaluation.recalls());
  seen.recall = recall["mean"];
  seen.error = recall["error"];
  // It starts cautiously, but settles at a target that it was given.
  if (seen.target && tested.parts.adaptive->recall_target != kAutomaticTarget &&
      *seen.target < seen.goal - 1e-6 && seen.recall < 1)
    seen.recall = std::min<double>(seen.recall, *seen.target);
  report["recall"] = recall;
  report["at_saved_nprobe"] = seen.target ? spread(sweep.at_fixed(seen.nprobe)) : recall;
  report["at_saved_nprobe"]["vectors_read"] = evaluation.coverage(seen.nprobe).vectors;
  seen.ceiling = std::max(seen.recall, sweep.ceiling(seen.goal));
  if (!seen.target) {
    const double within_reach =
        seen.ceiling >= seen.goal ? seen.goal : kDefaultRecallTarget * seen.ceiling;
    seen.nprobe_needed = sweep.nprobe_for(within_reach);
    report["needed"] = {{"recall", within_reach},
                        {"nprobe", seen.nprobe_needed},
                        {"vectors_read", evaluation.coverage(seen.nprobe_needed).vectors}};
  }
  if (tested.has_originals) {
    report["ceiling"] = seen.ceiling;
    report["loss"] = {{"lists", seen.ceiling - seen.recall}, {"compression", 1 - seen.ceiling}};
  } else if (const double own = report["index"].value("ceiling", 1.0); own < seen.goal) {
    // Against the originals, which the index saw when they were added, it cannot do better.
    seen.recall = std::min(seen.recall, own);
    seen.ceiling = std::min(seen.ceiling, own);
  }
  return seen;
}

void conclude(const Measurements& seen, Json& report) {
  const std::vector<Finding> findings = diagnose(seen);
  report["goal"] = seen.goal;
  // With no ceiling, measured or saved, recall is only known to be no higher than what was seen.
  const bool falls_short = seen.is_short(seen.recall);
  if (falls_short || report.contains("ceiling") || report["index"].contains("ceiling")) {
    report["meets_goal"] = !falls_short;
    report["cause"] = "none";
  }
  if (!findings.empty()) report["cause"] = findings[0].cause;
  for (const auto& [cause, evidence, remedy] : findings)
    report["findings"].push_back({{"cause", cause}, {"evidence", evidence}, {"remedy", remedy}});
}

}  // namespace

Json inspect(const InspectOptions& options) {
  const IndexPtr index = load_index(options.index);
  const IndexDescription whole(*index);
  Json report{{"index", summarise(*index)},
              {"meets_goal", nullptr},
              {"cause", nullptr},
              {"findings", Json::array()}};
  if (whole.ivf != nullptr && whole.ivf->invlists != nullptr && whole.ivf->ntotal > 0)
    report["lists"] = list_statistics(*whole.ivf->invlists);
  if (const std::string why = obstacle(whole); !why.empty()) {
    report["note"] = why;
    return report;
  }
  const IndexUnderTest tested(whole, options);
  if (!tested.reference) {
    report["note"] = "FAISS cannot decode its vectors. To measure recall, pass them with --base.";
    return report;
  }
  Vectors queries = read_queries(options, whole, tested);
  report["queries_from"] = queries.rows > 0 ? "file" : "stored vectors";
  const Evaluation evaluation(tested, std::move(queries), *options.queries.max_rows, options.k);
  report["queries"] = evaluation.size();
  report["k"] = evaluation.k();
  report["reference"] = tested.has_originals ? "original vectors" : "decoded vectors";
  if (!tested.has_originals) {
    report["note"] =
        "This leaves out what compression loses, so the true recall is lower. To measure that, "
        "pass the original vectors with --base.";
  }
  Measurements seen = expectations(tested.parts, options, report["index"]);
  seen.imbalance = report["lists"]["imbalance"];
  seen.centroid_offset = tested.centroid_offset();
  if (seen.centroid_offset) report["lists"]["centroid_offset"] = *seen.centroid_offset;
  conclude(measure(tested, evaluation, seen, report), report);
  return report;
}

}  // namespace faiss_aps::cli
