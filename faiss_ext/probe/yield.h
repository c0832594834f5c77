// A list's yield is its expected share of the true top k: a logistic function of a few features.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "faiss_ext/probe/caps.h"
#include "faiss_ext/probe/probe_loop.h"

namespace faiss_aps::probe {

/// Features of one list. The first kCrossed are also multiplied by each feature of the search.
enum ListFeature : uint8_t {
  kConstant,
  kOffset,
  kLogRank,
  kOffsetSquared,
  kOffsetByRank,
  kLogCap,
  kLogSize,
  kLogRadius,
  kRankSquared,
  kRadiusByRank,
  kLogExcess,
  kListFeatures
};
enum SearchFeature : uint8_t {
  kFirstOffset,
  kLogDimension,
  kLogScanned,
  kLogReplaced,
  kSearchFeatures
};
inline constexpr size_t kCrossed = 3;
inline constexpr size_t kFeatures = kListFeatures + kCrossed * kSearchFeatures;

using Features = std::array<float, kFeatures>;
using Weights = Features;

/// Offsets beyond these say nothing more, and would let the square dominate.
inline constexpr float kMinOffset = -1;
inline constexpr float kMaxOffset = 2;

inline float clamp_offset(float t) { return t > kMinOffset ? std::min(t, kMaxOffset) : kMinOffset; }

/// The stop rule as one query met it, in a form that can judge lists which do not exist yet:
/// a list at cap offset t scores about slope * (t - threshold) above the threshold.
struct Footprint {
  Ball ball{};
  float slope = 0;
  float threshold = 0;
  bool informative = false;  ///< whether it left enough lists unread to show where it stops
};

/// Scores the lists near one query by log(yield / cost). Reusable.
class Ranker {
 public:
  void begin(const Caps& caps, const Weights& weights);

  /// Scores the lists among the nearest max(32, 8 * scanned).
  void score(Scanner& scanner, const Results& results, const Frontier& frontier);

  /// Fills `stage` with the best unscanned lists that score at least `threshold`, best first.
  /// Returns false if the threshold left the stage short.
  bool choose(float threshold, const Frontier& frontier, Stage& stage) const;

  /// A threshold that lets no more than `count` unscanned lists through.
  float threshold_admitting(size_t count, const Frontier& frontier) const;

  std::span<const float> scores() const { return scores_; }
  float yield(size_t rank) const;
  Features features(size_t rank) const;

  Footprint footprint(const Frontier& frontier) const;

  /// The yield in the unscanned lists that score less than `threshold`.
  float remaining(const Frontier& frontier, size_t all_lists, float threshold = kInfinity) const;

 private:
  // A column for each feature, so that the compiler can work on several lists at once.
  struct Columns {
    std::vector<float> log_rank;
    std::vector<float> log_size;
    std::vector<float> log_radius;
    std::vector<float> log_excess;  // of a list's distance over the first list's
    std::vector<float> log_cost;
    std::vector<float> log_cap;  // Only this changes from stage to stage.
  };

  void fill_columns(std::span<const Cell> cells, const Setup& setup);
  std::array<float, kListFeatures> list_features(size_t rank) const;

  const Caps* caps_ = nullptr;
  Weights weights_{};
  Columns columns_;
  size_t filled_ = 0;
  std::vector<float> offsets_;
  std::vector<float> scores_;
  std::array<float, kSearchFeatures> search_{};
  Ball ball_{};
};

}  // namespace faiss_aps::probe
