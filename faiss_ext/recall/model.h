// What one calibration measured. It never changes: the next calibration makes another.
#pragma once

#include <memory>
#include <vector>

#include "faiss_ext/probe/calibration.h"
#include "faiss_ext/recall/code_loss.h"

namespace faiss_aps {

/// The k at which a target is judged when no search names one.
inline constexpr size_t kUsualK = 10;

/// What a calibration measures of the index itself.
struct Measurements {
  float longest = 0;                ///< see ListShapes::longest
  float error_scale = 1;            ///< of the reader's standard errors
  std::vector<float> fixed_recall;  ///< of a stock search, by nprobe - 1
  probe::CodeLoss code_loss;
};

struct RecallModel {
  probe::Caps caps;
  Measurements measured;
  probe::Calibration calibration;

  bool calibrated() const { return !calibration.by_k.empty(); }
};

using ModelPtr = std::shared_ptr<const RecallModel>;

}  // namespace faiss_aps
