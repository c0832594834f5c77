#include "maintenance/cost_model.h"

#include <algorithm>
#include <cmath>

#include "faiss_ext/error.h"

namespace faiss_aps {

double LatencyTable::at(double size) const {
  const auto to =
      std::ranges::lower_bound(scan.begin() + 1, scan.end() - 1, size, {}, &Point::size);
  const Point& from = to[-1];
  return std::max(0.0,
                  std::lerp(from.micros, to->micros, (size - from.size) / (to->size - from.size)));
}

namespace maintenance {

double split_delta(const LatencyTable& latency, Load list, double ways, double alpha) {
  const double kept = std::pow(alpha, std::log2(ways));
  return (ways - 1) * latency.per_list +
         list.access * (ways * kept * latency.at(list.size / ways) - latency.at(list.size));
}

double alpha_of(const LatencyTable& latency, double size, double ways, double ratio) {
  return std::pow(ratio * latency.at(size) / (ways * latency.at(size / ways)), 1 / std::log2(ways));
}

double merge_delta(const LatencyTable& latency, Load list, std::span<const Receiver> receivers) {
  double delta = -latency.per_list - list.access * latency.at(list.size);
  for (const auto& [before, gained] : receivers) {
    delta += (before.access + gained.access) * latency.at(before.size + gained.size) -
             before.access * latency.at(before.size);
  }
  return delta;
}

}  // namespace maintenance
}  // namespace faiss_aps
