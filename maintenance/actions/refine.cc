// One local step of k-means: moves a centroid that its vectors have drifted away from to their
// mean. A compaction is the same action with the centroid left where it is.
#include <algorithm>

#include "faiss_ext/format_text.h"
#include "maintenance/actions/actions.h"

namespace faiss_aps::maintenance {

void verify_refinement(const Situation& now, Proposal& proposal) {
  constexpr size_t kSample = 256;
  MaintenanceAction& action = proposal.action;
  const auto [centroids, shapes] = now.lists();
  const size_t d = centroids.d();
  const float* centroid = centroids[action.list];
  action.ways = 1;
  if (action.kind == MaintenanceAction::Kind::compact) {
    proposal.routing_centroids.assign(centroid, centroid + d);
    action.committed = true;
    action.reason = "it holds memory for far more vectors than it has";
    return;
  }

  const std::vector<float> sample = now.sample(action.list, kSample);
  const size_t count = sample.size() / d;
  std::vector<double> sum(d);
  for (size_t i = 0; i < sample.size(); i += d)
    std::ranges::transform(sum, std::span(sample).subspan(i, d), sum.begin(), std::plus());
  proposal.routing_centroids.resize(d);
  std::ranges::transform(sum, proposal.routing_centroids.begin(), [&](double v) {
    return static_cast<float>(v / static_cast<double>(count));
  });
  const bool has_direction =
      !centroids.by_direction() ||
      normalise(proposal.routing_centroids.data(), d, proposal.routing_centroids.data()) > 0;

  // The mean of a sample is off by 1 / count of the squared radius by chance alone.
  const double drift = scan::squared_distance(proposal.routing_centroids.data(), centroid, d) /
                       shapes.cell(action.list, 0, 0).radius2;
  proposal.drift = has_direction ? drift - 1.5 / static_cast<double>(count) : 0;
  action.committed = proposal.drift > now.min_drift;
  action.reason =
      format_text("its vectors have drifted by %.1f%% of its squared radius", 100 * drift);
}

}  // namespace faiss_aps::maintenance
