// Fits the weights of the yield model.
#pragma once

#include <span>

#include "faiss_ext/probe/yield.h"
#include "faiss_ext/runtime/job.h"

namespace faiss_aps::probe {

struct Example {
  Features features;
  float share;   ///< of the true top k that the list held
  float weight;  ///< how many lists it stands for
};

/// Logistic regression by Newton steps, drawn weakly towards "yield falls with rank".
Job fit_yield(std::span<const Example> examples, Weights& fitted, Budget& budget);

/// Those that it is drawn towards.
Weights prior_weights();

}  // namespace faiss_aps::probe
