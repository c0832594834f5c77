// The report of faiss-aps eval, as text.
#include <absl/strings/str_format.h>

#include <string>
#include <vector>

#include "cli/commands/commands.h"

namespace faiss_aps::cli {
namespace {

std::string histogram(const Json& ours, const Json& stock, double queries) {
  constexpr int kWidth = 20;
  constexpr size_t kPooled = 5;  // All below 0.5 share one row.
  std::string text = "\nQueries by recall\n";
  const std::vector<double> left = ours["recall"]["histogram"];
  const std::vector<double> right = stock["recall"]["histogram"];
  const auto bar = [&](const std::vector<double>& counts, size_t bin) {
    double count = counts[bin];
    for (size_t lower = 0; bin + 1 == kPooled && lower < bin; ++lower) count += counts[lower];
    const std::string marks(static_cast<size_t>(std::lround(kWidth * count / queries)), '#');
    return absl::StrFormat("%5.1f%% %s", 100 * count / queries, marks);
  };
  for (size_t bin = left.size(); bin-- >= kPooled;) {
    std::string name = absl::StrFormat("%.1f up", static_cast<double>(bin) / 10);
    if (bin + 1 == left.size()) name = "1";
    if (bin + 1 == kPooled) name = "below 0.5";
    absl::StrAppendFormat(&text, "  %-10s %-28s %s\n", name, bar(left, bin), bar(right, bin));
  }
  return text;
}

}  // namespace

std::string describe_evaluation(const Json& report) {
  const Json& ours = report["aps"];
  const Json& stock = report["stock"];
  const auto number = [](const Json& in, const char* path) {
    return in.at(Json::json_pointer(path)).get<double>();
  };
  std::string text = absl::StrFormat(
      "%.0f vectors of dimension %.0f, %s, %.0f queries, k = %.0f\n"
      "%s, built in %.1f s, recall target %g\n"
      "Recall is the %s.\n\n%-26s %12s %22s\n",
      number(report, "/vectors"), number(report, "/dimension"), report["metric"].get<std::string>(),
      number(report, "/queries"), number(report, "/k"), report["index"].get<std::string>(),
      number(report, "/build_seconds"), number(report, "/recall_target"),
      report["measure"].get<std::string>(), "", "faiss-aps",
      absl::StrFormat("stock, nprobe %.0f", number(stock, "/nprobe")));
  const auto row = [&](const char* name, const char* path, int digits) {
    absl::StrAppendFormat(&text, "%-26s %12.*f %22.*f\n", name, digits, number(ours, path), digits,
                          number(stock, path));
  };
  row("recall, mean", "/recall/mean", 3);
  row("recall, 10th percentile", "/recall/p10", 3);
  row("lists read", "/lists_per_query", 1);
  row("vectors read", "/vectors_per_query", 0);
  row("latency, mean (us)", "/latency_us/mean", 1);
  row("latency, p99 (us)", "/latency_us/p99", 1);
  row("queries/s in a batch", "/batch_qps", 0);
  text += histogram(ours, stock, number(report, "/queries"));
  absl::StrAppendFormat(
      &text,
      "\nThe index estimated its own recall at %.3f, and gave %.3f on first meeting these "
      "queries.\n"
      "It was %.1fx as fast singly and %.1fx in a batch, on %s. Stock is the linked FAISS (%s)\n"
      "with nprobe tuned on the exact answer; a FAISS built with wider SIMD is faster than a "
      "generic one.\n",
      number(ours, "/estimated_recall"), number(ours, "/first_pass_recall"),
      number(stock, "/latency_us/mean") / number(ours, "/latency_us/mean"),
      number(ours, "/batch_qps") / number(stock, "/batch_qps"), ours["simd"].get<std::string>(),
      stock["build_options"].get<std::string>());
  return text;
}

}  // namespace faiss_aps::cli
