// faiss-aps upgrade and faiss-aps maintain: load an index, change it, and save it.
#include <array>

#include "api/upgrade.h"
#include "cli/commands/commands.h"
#include "cli/commands/setup.h"
#include "cli/files/index_file.h"
#include "cli/reject.h"
#include "cli/report/progress.h"

namespace faiss_aps::cli {
namespace {

Output output_for(const RewriteOptions& options) {
  if (options.in_place) return {options.index, {}, true};
  if (is_same_file(options.output, options.index))
    reject("the output is the input \"%s\": to replace it, pass --in-place", options.index);
  return {options.output, {options.queries.file}, options.force};
}

IndexPtr load_ivf(const std::string& path) {
  IndexPtr index = load_index(path);
  const IndexDescription parts(*index);
  if (parts.ivf == nullptr || (parts.ivf != parts.leaf && parts.maintained == nullptr)) {
    reject("\"%s\" holds an %s, and not a plain IVF index: make one from its vectors with `build`",
           path, IndexDescription(*parts.leaf).layers[0]);
  }
  return index;
}

void give_target(IndexPtr& index, bool maintained) {
  const Progress progress("sketching and calibrating");
  upgrade_any(index, maintained);
}

Json list_actions(const MaintenanceReport& report) {
  constexpr std::array kKinds{"split", "merge", "refine", "compact"};  // by MaintenanceAction::Kind
  Json actions = Json::array();
  for (const MaintenanceAction& action : report.actions) {
    actions.push_back({{"kind", kKinds.at(static_cast<size_t>(action.kind))},
                       {"list", action.list},
                       {"size", action.size},
                       {"ways", action.ways},
                       {"delta_us", action.delta},
                       {"committed", action.committed},
                       {"reason", action.reason}});
  }
  return actions;
}

}  // namespace

Json upgrade_file(const RewriteOptions& options) {
  const Output output = output_for(options);
  IndexPtr index = load_ivf(options.index);
  const Vectors queries = sample_queries(options.queries, *index);
  const IndexDescription before(*index);
  const size_t floor = before.adaptive == nullptr && !options.recall ? before.ivf->nprobe : 1;
  give_target(index, false);
  if (options.links) link(*IndexDescription(*index).adaptive, *options.links);
  calibrate_on(*index, queries);
  if (options.recall) retarget(*index, *options.recall);
  return {{"nprobe_floor", floor > 1 ? Json(floor) : Json()},
          {"index", save_index(*index, output)}};
}

std::string describe_upgrade(const Json& report) {
  std::string text = describe_saved(report["index"]);
  if (!report["nprobe_floor"].is_null()) {
    absl::StrAppendFormat(&text, "Its nprobe of %d stays as a floor. Pass --recall to lift it.\n",
                          report["nprobe_floor"].get<size_t>());
  }
  return text;
}

Json maintain_file(const RewriteOptions& options) {
  const auto output = options.dry_run ? std::nullopt : std::optional(output_for(options));
  IndexPtr index = load_ivf(options.index);
  const Vectors queries = sample_queries(options.queries, *index);
  give_target(index, true);
  if (options.recall) retarget(*index, *options.recall);
  if (queries.rows > 0) {
    const Progress progress("finding the lists that the queries read");
    constexpr size_t kUsualK = 10;
    Labels unused(queries.rows, kUsualK);
    index->assign(queries.n(), queries[0], unused[0], kUsualK);
  }
  const size_t largest = statistics(index.get()).list_health.max;
  const MaintenanceReport done = [&] {
    const Progress progress("maintaining");
    return maintain(index.get(), {.seconds = options.seconds, .dry_run = options.dry_run});
  }();
  if (output) calibrate_on(*index, queries);
  return {{"dry_run", options.dry_run},
          {"summary", done.summary},
          {"finished", done.finished},
          {"splits", done.splits},
          {"merges", done.merges},
          {"refinements", done.refinements},
          {"compactions", done.compactions},
          {"discarded", done.discarded},
          {"vectors_moved", done.vectors_moved},
          {"queries_seen", done.queries_seen},
          {"lists_before", done.lists_before},
          {"lists_after", done.lists_after},
          {"largest_before", largest},
          {"largest_after", statistics(index.get()).list_health.max},
          {"predicted_gain_us", done.predicted_gain},
          {"seconds", done.seconds},
          {"actions", list_actions(done)},
          {"index", output ? save_index(*index, *output) : summarise(*index)}};
}

std::string describe_maintenance(const Json& report) {
  std::string text = report["summary"].get<std::string>() + "\n";
  if (report["dry_run"].get<bool>()) return text + "No file was written.\n";
  return absl::StrFormat("%sThe largest list went from %d to %d vectors.\n%s", text,
                         report["largest_before"].get<size_t>(),
                         report["largest_after"].get<size_t>(), describe_saved(report["index"]));
}

}  // namespace faiss_aps::cli
