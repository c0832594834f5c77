// Calibrates an index. It only reads the index, so searches can go on meanwhile.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "faiss_ext/recall/standing_queries.h"

namespace faiss_aps {

/// An index with fewer vectors is searched exactly, which then takes no longer.
inline constexpr size_t kMinToCalibrate = 512;

class Calibrator {
 public:
  /// `standing` may be null.
  Calibrator(const ListStore& store, Prober& prober, const StandingQueries* standing);

  /// Calibrates on `queries` or, if there are none, on the index's own vectors. For `light`, see
  /// probe::calibrate.
  ModelPtr run(const probe::Caps& caps, std::span<const float> queries, bool light) const;

 private:
  struct Sample {
    std::vector<float> queries;
    std::vector<std::optional<Position>> stored_at;  // one for each query
    float reach = probe::GroundTruthRule::kNear;

    size_t size() const { return stored_at.size(); }
  };

  Sample given(std::span<const float> queries) const;
  Sample stored() const;
  Sample standing() const;
  probe::GroundTruth ground_truth(const RecallModel& model, const Sample& sample, size_t i,
                                  probe::Wanted depth, float reach) const;
  void fit_error_scale(RecallModel& model, const Sample& sample) const;
  std::vector<float> measure_fixed_recall(const Sample& sample,
                                          std::span<const std::vector<uint32_t>> answers) const;

  const ListStore& store_;
  Prober& prober_;
  const StandingQueries* standing_;
  size_t d_;
};

}  // namespace faiss_aps
