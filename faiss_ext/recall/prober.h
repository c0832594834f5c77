// The searches that measuring recall needs. None is audited or counted.
#pragma once

#include <optional>

#include "faiss_ext/recall/controller.h"

#include <faiss/MetricType.h>

namespace faiss_aps {

/// Thread-safe. `left_out` is the stored vector that the query is, if it is one.
class Prober {
 public:
  virtual ~Prober() = default;

  /// For `reach`, see probe::GroundTruthRule.
  virtual probe::GroundTruth ground_truth(const RecallModel& model, const float* query,
                                          probe::Wanted depth, float reach,
                                          std::optional<Position> left_out) = 0;

  /// The ids that a search for k finds at this target.
  virtual std::vector<faiss::idx_t> search(probe::Controller& controller, const float* query,
                                           size_t k, float target,
                                           std::optional<Position> left_out) = 0;
};

}  // namespace faiss_aps
