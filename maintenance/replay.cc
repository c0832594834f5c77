#include "maintenance/replay.h"

#include <algorithm>
#include <cmath>

namespace faiss_aps::maintenance {

QueryReplay::QueryReplay(std::span<const PastQuery> queries, const CapGeometry& geometry,
                         const LatencyTable& latency)
    // A geometry that measures from the first list's centroid cannot judge one list alone.
    : queries_(geometry.needs_gaps() ? queries.first(0) : queries),
      geometry_(geometry),
      latency_(latency) {}

double QueryReplay::margin(const PastQuery& query, ListSet lists, size_t list) const {
  const float distance2 =
      scan::squared_distance(query.point.data(), lists.centroids[list], query.point.size());
  const Cell cell = lists.shapes.cell(list, distance2, query.length);
  float offset = 0;
  geometry_.offsets(query.footprint.ball, {&cell, 1}, {&offset, 1});
  return query.footprint.slope * (probe::clamp_offset(offset) - query.footprint.threshold);
}

QueryReplay::Split QueryReplay::split(ListSet now, size_t parent, ListSet children) const {
  // A list that was nearly read counts too: one of its children may be worth reading.
  constexpr double kNearly = -3;
  const auto size = static_cast<double>(now.shapes.size(parent));
  const double per_sampled = size / static_cast<double>(children.shapes.vectors());
  const double whole = latency_.at(size);
  Split out;
  std::vector<double> weights(children.centroids.size());
  for (const PastQuery& query : queries_) {
    const double own = margin(query, now, parent);
    if (own < kNearly || !query.footprint.informative) continue;
    // The children share out the parent's worth: a split creates no answers.
    double total = 0;
    for (size_t child = 0; child < weights.size(); ++child) {
      total += weights[child] = static_cast<double>(children.shapes.size(child)) *
                                std::exp(margin(query, children, child) - own);
    }
    if (!std::isnormal(total)) continue;
    const double worth = whole * std::exp(own);
    out.before += own >= 0 ? whole : 0;
    out.readers += own >= 0 ? 1 : 0;
    out.after -= own >= 0 ? 0 : worth;
    for (size_t child = 0; child < weights.size(); ++child) {
      out.after +=
          std::min(latency_.at(per_sampled * static_cast<double>(children.shapes.size(child))),
                   worth * weights[child] / total);
    }
  }
  return out;
}

std::vector<double> QueryReplay::strangers(ListSet now, size_t list,
                                           std::span<const size_t> others) const {
  constexpr double kPriorReaders = 4;
  std::vector<double> shares(others.size(), kPriorReaders / 2);
  double readers = kPriorReaders;
  for (const PastQuery& query : queries_) {
    if (!query.footprint.informative || margin(query, now, list) < 0) continue;
    ++readers;
    for (size_t i = 0; i < others.size(); ++i)
      shares[i] += margin(query, now, others[i]) < 0 ? 1 : 0;
  }
  for (double& share : shares) share /= readers;
  return shares;
}

}  // namespace faiss_aps::maintenance
