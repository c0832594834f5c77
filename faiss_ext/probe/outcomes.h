// What measured queries would have needed, and the cheapest setting that gives them a goal.
#pragma once

#include <absl/functional/function_ref.h>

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

/// Thresholds that run from these two ends read every list, or only the first.
inline constexpr float kMinThreshold = -26;
inline constexpr float kMaxThreshold = 5.9F;

/// A threshold this much lower about halves the misses, and doubles the work.
inline constexpr float kBand = 1.5F;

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

/// Makes room for `more`. It leaves an eighth to spare, where push_back() would leave a half.
template <class T>
void reserve_sparingly(std::vector<T>& values, size_t more) {
  if (values.capacity() < values.size() + more) values.reserve(values.size() * 9 / 8 + more);
}

/// The needs of many queries, oldest first.
struct Outcomes {
  /// Of a query with more neighbours, an even sample is kept.
  static constexpr size_t kMaxNeeds = 100;

  /// How far a query's search for its true answers went.
  struct Reach {
    float threshold = kMinThreshold;
    float band = kMinThreshold;  ///< the lists that it read last are those below this threshold
    float beyond = 0;            ///< the yield that it left, over the yield of those
  };

  std::vector<RequiredThreshold> required;
  std::vector<uint8_t> counts;  ///< of needs, for each query; never 0
  /// These have an entry for each query, or are empty if all the true answers are known.
  std::vector<float> depths;    ///< Reach::threshold
  std::vector<float> beyond;    ///< Reach::beyond
  std::vector<uint8_t> latest;  ///< needs in the last band, which stand for answers beyond it

  size_t size() const { return counts.size(); }
  size_t bytes() const;
  void add(std::span<const RequiredThreshold> query);
  void add(std::span<const RequiredThreshold> query, Reach reach);
  void keep_last(size_t queries);
  Outcomes where(absl::FunctionRef<bool(size_t query)> test) const;

  /// The recall of each query under a setting. Unseen answers can take it below 0.
  std::vector<float> recalls(Setting setting) const;

  /// The mean recall of the last `queries` under a setting.
  SampleMean recall(Setting setting, size_t queries) const;

  /// The laxest setting that meets the goal of a search for k by `margin` standard errors.
  /// See Calibration::estimate_share.
  Setting solve(Goal goal, size_t k, double margin, double estimate_share) const;
  /// The same, for a given epsilon.
  float solve_threshold(Goal goal, size_t k, double margin, float epsilon) const;
};

}  // namespace faiss_aps::probe
