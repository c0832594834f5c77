// The causes of low recall, each with its evidence and its remedy.
#include "cli/report/diagnosis.h"

#include <absl/strings/str_format.h>

namespace faiss_aps::cli {
namespace {

// k-means on a fair sample leaves lists below this, unless the data is very uneven itself.
constexpr double kMaxImbalance = 3;
// The 39 vectors for each list that FAISS asks for leave at most 1 / 39. This is over twice that.
constexpr double kMaxOffset = 0.06;

std::optional<Finding> check_lists(const Measurements& seen) {
  const bool uneven = seen.imbalance >= kMaxImbalance;
  const bool off_centre = seen.centroid_offset.value_or(0) >= kMaxOffset;
  if (!uneven && !off_centre) return std::nullopt;
  std::string evidence;
  if (uneven) {
    evidence = absl::StrFormat("The typical vector is in a list of %.1f times the mean size. ",
                               seen.imbalance);
  }
  if (off_centre) {
    absl::StrAppendFormat(&evidence,
                          "The centroids are far from the middle of their lists (%.0f%% of the "
                          "squared distance to them). ",
                          100 * *seen.centroid_offset);
  }
  return Finding{"unbalanced_lists",
                 evidence +
                     "That comes of training on too few vectors, or on others than these, and "
                     "makes any recall cost more time.",
                 "Run `faiss-aps maintain INDEX -o NEW`, or train again on a random sample with 39 "
                 "or more vectors for each list."};
}

Finding too_few_probes(const Measurements& seen) {
  const std::string evidence = absl::StrFormat("%.3f of recall is lost in lists that are not read.",
                                               seen.ceiling - seen.recall);
  if (seen.target && *seen.target < seen.goal) {
    return {
        "too_few_probes", absl::StrFormat("%s The target is only %.4g.", evidence, *seen.target),
        absl::StrFormat("Raise it: `faiss-aps upgrade INDEX -o NEW --recall %.4g`.", seen.goal)};
  }
  if (seen.target) {
    return {"too_few_probes", evidence + " The index has not yet learned from queries like these.",
            "Calibrate it on them: "
            "`faiss-aps upgrade INDEX -o NEW --queries QUERIES`."};
  }
  // A target above the ceiling cannot be met. With none named, an index aims just below it.
  const std::string target =
      seen.ceiling < seen.goal ? "" : absl::StrFormat(" --recall %.4g", seen.goal);
  return {"too_few_probes", evidence,
          absl::StrFormat("Raise nprobe from %d to %d, or let each query choose: "
                          "`faiss-aps upgrade INDEX -o NEW%s`.",
                          seen.nprobe, seen.nprobe_needed, target)};
}

Finding compression(const Measurements& seen) {
  std::string remedy =
      "Build it again with longer codes, or with re-ranking, as in "
      "`--index IVF4096,PQ32,APS,Rerank`.";
  if (seen.has_refinement) remedy = "Raise the k_factor of its refinement. Or: " + remedy;
  if (seen.has_lossy_transform)
    remedy += " Its transform loses neighbours too: keep more dimensions.";
  return {"compression",
          absl::StrFormat("Recall cannot pass %.3f, however many lists are read.", seen.ceiling),
          remedy};
}

}  // namespace

bool Measurements::is_short(double value) const {
  const double slack = goal < 0.99 ? 0.01 : 0.005;
  return value + 2 * error < goal - slack;
}

std::vector<Finding> diagnose(const Measurements& seen) {
  std::vector<Finding> findings;
  // Poor lists come first, since they are why so many probes are needed.
  if (const std::optional<Finding> lists = check_lists(seen)) findings.push_back(*lists);
  if (!seen.is_short(seen.recall)) return findings;
  const double lost_to_lists = seen.ceiling - seen.recall;
  const bool capped = seen.ceiling < seen.goal;
  // Under a ceiling, an adaptive index aims at this share of it.
  constexpr double kNearCeiling = 0.95;
  if (!capped || seen.recall + 2 * seen.error < kNearCeiling * seen.ceiling)
    findings.push_back(too_few_probes(seen));
  if (capped) {
    const bool is_main = 1 - seen.ceiling >= lost_to_lists;
    findings.insert(is_main ? findings.begin() : findings.end(), compression(seen));
  }
  return findings;
}

}  // namespace faiss_aps::cli
