#pragma once

#include <vector>

#include "faiss_ext/probe/caps.h"
#include "faiss_ext/probe/code_loss.h"
#include "faiss_ext/probe/tuner.h"

namespace faiss_aps {

/// What a calibration measures, besides the tuner's part.
struct Gauges {
  float longest = 0;                ///< see ListShapes::longest
  float error_scale = 1;            ///< of the reader's standard errors
  std::vector<float> fixed_recall;  ///< of a stock search, by nprobe - 1
  probe::CodeLoss code_loss;
};

/// What steers the searches of one index. Each calibration makes a new one.
struct Steering {
  probe::Caps caps;
  Gauges gauges;
  probe::Tuner tuner;
  probe::CodeLoss later_loss;  ///< only its ceiling, measured again for a report
  size_t later_changes = 0;    ///< Ledger::changes at that time

  bool calibrated() const { return !tuner.calibration().ladder.empty(); }
};

}  // namespace faiss_aps
