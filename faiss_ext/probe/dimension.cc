#include "faiss_ext/probe/dimension.h"

#include <algorithm>
#include <cmath>

namespace faiss_aps::probe {

float likely_dimension(std::span<const Neighbour> neighbours, float origin) {
  // A copy of the query says nothing about the space around it.
  constexpr double kCopy = 1e-4;
  constexpr double kNearUnderflow = 1e-290;
  float farthest = origin;
  for (const Neighbour& neighbour : neighbours) farthest = std::max(farthest, neighbour.distance);
  const double per_rho2 = 1 / (static_cast<double>(farthest) - origin);
  double log_sum = 0;
  double product = 1;  // One logarithm serves many ratios.
  double inside = -1;
  for (const Neighbour& neighbour : neighbours) {
    const double ratio = (static_cast<double>(neighbour.distance) - origin) * per_rho2;
    if (!(ratio > kCopy)) continue;
    ++inside;
    product *= ratio;
    if (product < kNearUnderflow) {
      log_sum += std::log(product);
      product = 1;
    }
  }
  if (inside <= 0) return 1;
  const double mean_log = -(log_sum + std::log(product)) / (2 * inside);
  return static_cast<float>(1 / std::clamp(mean_log, 1.0 / kMaxDimension, 1.0));
}

}  // namespace faiss_aps::probe
