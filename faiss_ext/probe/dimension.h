// The dimension of the data around one query.
#pragma once

#include <span>

#include "faiss_ext/probe/results.h"

namespace faiss_aps::probe {

/// Estimates stop here: equal distances would give infinity.
inline constexpr float kMaxDimension = 512;

/// The maximum-likelihood dimension (Levina and Bickel, 2004): one over the mean of log(rho / r)
/// over the neighbours inside the farthest. A squared distance is distance - origin.
float likely_dimension(std::span<const Neighbour> neighbours, float origin);

}  // namespace faiss_aps::probe
