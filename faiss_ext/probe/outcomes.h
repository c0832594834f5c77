// What measured queries would have needed, and the cheapest setting that gives them a goal.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "faiss_ext/probe/mean.h"

namespace faiss_aps::probe {

/// An epsilon at which an estimate misleads too seldom to measure.
inline constexpr float kSureEpsilon = 3.35F;

/// A ground-truth search's epsilon, which loses under a thousandth of the answers.
inline constexpr float kGroundTruthEpsilon = 2.65F;

/// How hard a search tries.
struct Setting {
  float threshold;  ///< lists that score less are not scanned
  float epsilon;    ///< see Scanner::scan
};

struct Goal {
  float target;
  float confidence = 0;  ///< the share of queries that must each reach the target; 0 for none

  friend auto operator<=>(const Goal&, const Goal&) = default;
};

/// The laxest setting that still finds one true neighbour, rounded to the strict side:
/// 11 bits of threshold, then 5 bits of epsilon.
using RequiredThreshold = uint16_t;
RequiredThreshold pack_required(Setting setting);

/// The needs of many queries, oldest first.
struct Outcomes {
  /// Of a query with more neighbours, an even sample is kept.
  static constexpr size_t kMaxNeeds = 100;

  std::vector<RequiredThreshold> required;
  std::vector<uint8_t> counts;  ///< of needs, for each query; never 0

  size_t size() const { return counts.size(); }
  void add(std::span<const RequiredThreshold> query);
  void keep_last(size_t queries);

  /// The mean recall of the last `queries` under a setting.
  SampleMean recall(Setting setting, size_t queries) const;

  /// The laxest setting that meets the goal of a search for k by `margin` standard errors.
  /// See Calibration::estimate_share.
  Setting solve(Goal goal, size_t k, double margin, double estimate_share) const;
};

}  // namespace faiss_aps::probe
