// From what `inspect` measured to what is wrong, and what to do about it.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace faiss_aps::cli {

/// What `inspect` measured, and the settings of the index that bear on it.
struct Measurements {
  double goal = 0;
  double recall = 0;
  double error = 0;    ///< the standard error of the mean
  double ceiling = 1;  ///< the recall with all lists read
  double imbalance = 1;
  std::optional<double> centroid_offset;  ///< see IndexUnderTest

  size_t nprobe = 0;
  size_t nprobe_needed = 0;      ///< to reach the goal, or to come near a ceiling below it
  std::optional<double> target;  ///< if the index searches to a recall target
  bool has_refinement = false;
  bool has_lossy_transform = false;

  /// Whether `value` is below the goal by more than the recall promise and the sample allow.
  bool is_short(double value) const;
};

/// One cause of low recall.
struct Finding {
  std::string cause;  ///< too_few_probes, unbalanced_lists or compression
  std::string evidence;
  std::string remedy;
};

/// The main cause first. Empty for a sound index.
std::vector<Finding> diagnose(const Measurements& seen);

}  // namespace faiss_aps::cli
