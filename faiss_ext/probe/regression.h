// Fits the weights of the yield model.
#pragma once

#include <span>

#include "faiss_ext/probe/yield.h"

namespace faiss_aps::probe {

struct Example {
  Features features;
  float share;   ///< of the true top k that the list held
  float weight;  ///< how many lists it stands for
};

/// Logistic regression by Newton steps, drawn weakly towards "yield falls with rank".
Weights fit_yield(std::span<const Example> examples);

}  // namespace faiss_aps::probe
