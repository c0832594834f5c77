// The report of faiss-aps inspect, as text.
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/files/index_file.h"

namespace faiss_aps::cli {
namespace {

// Breaks lines at spaces, but not inside a `command`, which is there to be copied.
std::string paragraph(const std::string& text) {
  constexpr size_t kWidth = 96;
  std::vector<std::string> words;
  bool in_command = false;
  for (const std::string_view word : absl::StrSplit(text, ' ')) {
    (in_command ? words.back().append(" ") : words.emplace_back()).append(word);
    in_command = std::ranges::count(words.back(), '`') % 2 == 1;
  }
  std::string done;
  std::string line = " ";
  for (const std::string& word : words) {
    if (line.size() + word.size() > kWidth) done += std::exchange(line, " ") + "\n";
    line += " " + word;
  }
  return done + line + "\n";
}

std::string describe_lists(const Json& lists) {
  constexpr double kWidth = 40;
  std::string text = absl::StrFormat(
      "\nList sizes: mean %.0f, median %d, largest %d, %d empty; imbalance %.2f (1 is even)\n",
      lists["mean"].get<double>(), lists["p50"].get<size_t>(), lists["max"].get<size_t>(),
      lists["empty"].get<size_t>(), lists["imbalance"].get<double>());
  double largest = 1;
  for (const Json& bin : lists["histogram"])
    largest = std::max(largest, bin["lists"].get<double>());
  for (const Json& bin : lists["histogram"]) {
    const size_t count = bin["lists"];
    absl::StrAppendFormat(
        &text, "  %7d - %-7d %7d %s\n", bin["from"].get<size_t>(), bin["to"].get<size_t>(), count,
        std::string(static_cast<size_t>(std::ceil(kWidth * count / largest)), '#'));
  }
  return text;
}

std::string recall_line(const std::string& name, const Json& recall) {
  return absl::StrFormat("  %-22s %.3f +- %.3f; worst %.2f, 10th percentile %.2f, median %.2f\n",
                         name, recall["mean"].get<double>(), recall["error"].get<double>(),
                         recall["min"].get<double>(), recall["p10"].get<double>(),
                         recall["p50"].get<double>());
}

std::string describe_recall(const Json& report) {
  std::string text =
      absl::StrFormat("\nRecall: the mean share of the exact top %d, against the %s, for %d %s\n",
                      report["k"].get<size_t>(), report["reference"].get<std::string>(),
                      report["queries"].get<size_t>(),
                      report["queries_from"] == "file" ? "queries" : "stored vectors");
  const bool fixed = report.contains("needed");
  if (!fixed) text += recall_line("at its target", report["recall"]);
  text += recall_line(absl::StrFormat("%s nprobe %d", fixed ? "at its" : "plain FAISS,",
                                      report["index"]["nprobe"].get<size_t>()),
                      report["at_saved_nprobe"]);
  if (fixed) {
    const Json& needed = report["needed"];
    absl::StrAppendFormat(&text, "  %-22s %.3f or more, reading %.0f vectors in place of %.0f\n",
                          absl::StrFormat("at nprobe %d", needed["nprobe"].get<size_t>()),
                          needed["recall"].get<double>(), needed["vectors_read"].get<double>(),
                          report["at_saved_nprobe"]["vectors_read"].get<double>());
  }
  if (report.contains("ceiling"))
    absl::StrAppendFormat(&text, "  %-22s %.3f\n", "ceiling", report["ceiling"].get<double>());
  return text;
}

}  // namespace

std::string describe_inspection(const Json& report) {
  std::string text = describe_summary(report["index"]);
  if (report.contains("lists")) text += describe_lists(report["lists"]);
  if (report.contains("recall")) text += describe_recall(report);
  if (report.contains("note")) text += "\n" + paragraph(report["note"]);
  if (!report.contains("goal")) return text;
  const char* verdict = "may or may not meet";
  if (const Json& meets = report["meets_goal"]; !meets.is_null())
    verdict = meets.get<bool>() ? "meets" : "falls short of";
  absl::StrAppendFormat(&text, "\nIt %s a recall of %.4g%s.\n", verdict,
                        report["goal"].get<double>(),
                        report.contains("ceiling") ? "" : ", as far as the file alone shows");
  const char* heading = "Cause";
  for (const Json& finding : report["findings"]) {
    absl::StrAppendFormat(&text, "\n%s: %s\n%s%s", std::exchange(heading, "Also"),
                          absl::StrReplaceAll(finding["cause"].get<std::string>(), {{"_", " "}}),
                          paragraph(finding["evidence"]), paragraph(finding["remedy"]));
  }
  return text;
}

}  // namespace faiss_aps::cli
