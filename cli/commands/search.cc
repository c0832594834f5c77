// faiss-aps search: answers a file of queries from a saved index.
#include <absl/strings/str_cat.h>

#include <optional>

#include "cli/commands/commands.h"
#include "cli/commands/setup.h"
#include "cli/evaluation/truth.h"
#include "cli/files/index_file.h"
#include "cli/files/matrix_output.h"
#include "cli/files/truth_file.h"
#include "cli/reject.h"
#include "cli/report/progress.h"

namespace faiss_aps::cli {
namespace {

// The answers to all queries, and the time that the searches took.
struct Results {
  Labels ids;
  Vectors distances;
  double seconds = 0;
};

template <class T>
std::optional<MatrixOutput<T>> output_for(const std::string& path, const SearchOptions& options) {
  if (path.empty()) return std::nullopt;
  return MatrixOutput<T>(
      Output(path, {options.index, options.queries.file, options.truth}, options.force));
}

void apply_settings(const IndexDescription& parts, const SearchOptions& options) {
  if (!parts.outer->is_trained && parts.maintained == nullptr)
    reject("\"%s\" is not trained, and holds no vectors", options.index);
  if ((options.recall || options.calibrate || !options.label.empty()) && parts.adaptive == nullptr)
    reject("\"%s\" is a stock index, with no recall target: `upgrade` it first", options.index);
  if (options.nprobe && parts.ivf == nullptr)
    reject("\"%s\" is not an IVF index, so it takes no --nprobe", options.index);
  if (options.calibrate) calibrate_on(*parts.outer, sample_queries(options.queries, *parts.outer));
  if (options.recall) retarget(*parts.outer, *options.recall);
  if (!options.nprobe) return;
  parts.ivf->nprobe = std::min(*options.nprobe, parts.ivf->nlist);
  if (parts.adaptive != nullptr) parts.adaptive->adaptive = false;
}

Results search_all(const faiss::Index& index, const VectorFile& queries,
                   const SearchOptions& options) {
  const Progress progress("searching");
  Results results{{queries.rows(), options.k}, {queries.rows(), options.k}};
  SearchParametersAPS labelled;
  labelled.label = options.label;
  constexpr size_t kBatch = 4096;  // as fast as a larger one, and the bar moves
  for (size_t first = 0; first < queries.rows(); first += kBatch) {
    progress(first, queries.rows());
    const Vectors batch = queries.read<float>(first, kBatch);
    results.seconds += seconds([&] {
      index.search(batch.n(), batch[0], results.ids.d(), results.distances[first],
                   results.ids[first], options.label.empty() ? nullptr : &labelled);
    });
  }
  return results;
}

// A query that has fewer than k results gets shorter rows.
void list_results(const Results& results, Json& report) {
  Json ids = Json::array();
  Json distances = Json::array();
  for (size_t row = 0; row < results.ids.rows; ++row) {
    const size_t count = std::find(results.ids[row], results.ids[row + 1], -1) - results.ids[row];
    ids.emplace_back(std::span(results.ids[row], count));
    distances.emplace_back(std::span(results.distances[row], count));
  }
  report["ids"] = std::move(ids);
  report["distances"] = std::move(distances);
}

std::string table(const Json& ids, const Json& distances) {
  std::string text = "query\trank\tid\tdistance\n";
  for (size_t query = 0; query < ids.size(); ++query) {
    for (size_t i = 0; i < ids[query].size(); ++i) {
      absl::StrAppend(&text, query, "\t", i + 1, "\t", ids[query][i].get<idx_t>(), "\t",
                      distances[query][i].get<double>(), "\n");
    }
  }
  return text;
}

}  // namespace

Json search(const SearchOptions& options) {
  if (is_same_file(options.output, options.distances))
    reject("the ids and the distances cannot both go to \"%s\"", options.output);
  const auto ids_file = output_for<idx_t>(options.output, options);
  const auto distances_file = output_for<float>(options.distances, options);
  const VectorFile queries(options.queries.file, Part::queries, options.queries.max_rows);
  const IndexPtr index = load_index(options.index);
  const IndexDescription parts(*index);
  check_dimension(queries, *index);
  std::optional<TruthFile> truth;
  if (!options.truth.empty()) truth.emplace(options.truth, queries.rows(), options.k, parts);
  apply_settings(parts, options);

  const Results results = search_all(*index, queries, options);
  if (ids_file) ids_file->write(results.ids);
  if (distances_file) distances_file->write(results.distances);

  Json report{{"queries", queries.rows()}, {"k", options.k}, {"seconds", results.seconds}};
  if (parts.adaptive != nullptr && parts.adaptive->adaptive) {
    const Statistics stats = statistics(index.get(), options.label);
    report["recall_target"] = as_typed(stats.recall_target);
    report["estimated_recall"] = as_typed(stats.estimated_recall);
    report["target_reference"] = stats.reference;
    report["invalid_queries"] = stats.invalid;
    report["state"] = stats.state;
  } else if (parts.ivf != nullptr) {
    report["nprobe"] = parts.ivf->nprobe;
  }
  if (truth) {
    const std::vector<double> recalls = truth->recalls(results.ids);
    report["recall"] = {{"mean", mean(recalls)}, {"p10", percentile(recalls, 0.1)}};
  }
  if (!ids_file && !distances_file && !truth) list_results(results, report);
  return report;
}

std::string describe_search(const Json& report) {
  if (report.contains("ids")) return table(report["ids"], report["distances"]);
  const double spent = report["seconds"];
  const size_t queries = report["queries"];
  std::string text = absl::StrFormat("%d queries at k = %d in %.3f s, %.0f a second\n", queries,
                                     report["k"].get<size_t>(), spent, queries / spent);
  if (report.contains("recall_target")) {
    absl::StrAppendFormat(&text, "Mean recall target %.4g, estimated at %.3f, against %s\n",
                          report["recall_target"].get<double>(),
                          report["estimated_recall"].get<double>(),
                          report["target_reference"].get<std::string>());
    absl::StrAppend(&text, "State at the end: ", report["state"].get<std::string>(), "\n");
  }
  if (report.contains("nprobe"))
    absl::StrAppendFormat(&text, "Fixed nprobe %d\n", report["nprobe"].get<size_t>());
  if (report.contains("recall")) {
    absl::StrAppendFormat(
        &text, "Share of the truth's top k found: mean %.3f, 10th percentile %.2f\n",
        report["recall"]["mean"].get<double>(), report["recall"]["p10"].get<double>());
  }
  return text;
}

}  // namespace faiss_aps::cli
