// Splits a list that is large or much read into several, by k-means on a sample of it.
#include <algorithm>
#include <cmath>

#include "faiss_ext/format_text.h"
#include "faiss_ext/index/training.h"
#include "maintenance/actions/actions.h"
#include "maintenance/actions/centroid_set.h"

namespace faiss_aps::maintenance {
namespace {

// Below this a list is all overhead, and its shape is mostly noise.
constexpr double kMinChild = 48;
constexpr size_t kSamplePerChild = 64;
// A split that leaves this much in one child has met a clump that will not part.
constexpr double kClump = 0.95;
// Earlier splits count for this many replayed readers of this list.
constexpr double kPriorReaders = 6;
// Lists differ, so the estimate takes an alpha this much better than usual. Verification decides.
constexpr double kHope = 0.03;

}  // namespace

bool propose_split(const Situation& now, size_t list, Proposal& out) {
  const Load load = now.load(list);
  const double max_ways = std::floor(load.size / kMinChild);
  if (max_ways < 2) return false;
  const double usual = now.by_cost() ? now.mean_size() : now.usual_size;
  // The bound is approached early, since the mean falls as other lists split.
  out.forced =
      load.size > (now.by_cost() ? kMaxOverMean - 0.5 : 2) * usual && load.size > 4 * kMinChild;
  double ways = out.forced ? std::clamp(std::round(load.size / usual), 2.0, max_ways) : 2;

  const auto delta = [&](double count) { return split_delta(now.latency, load, count, now.alpha); };
  // Many ways at once, for as long as each new list earns its keep: halving falls behind growth.
  while (now.by_cost()) {
    const double more = std::ceil(1.3 * ways);
    if (more > max_ways || delta(more) - delta(ways) > -(more - ways) * min_gain(now.latency))
      break;
    ways = more;
  }
  out.action.kind = MaintenanceAction::Kind::split;
  out.action.ways = static_cast<size_t>(ways);
  out.action.delta =
      split_delta(now.latency, load, ways, now.options.alpha ? now.alpha : now.alpha - kHope);
  return out.forced || (now.by_cost() && out.action.delta < -min_gain(now.latency));
}

void verify_split(const Situation& now, Proposal& proposal) {
  MaintenanceAction& action = proposal.action;
  const Centroids& like = now.store().centroids();
  const size_t d = like.d();
  const std::vector<float> sample =
      now.sample(action.list, std::max<size_t>(4, action.ways) * kSamplePerChild);
  const faiss::MetricType metric = now.store().ivf().metric_type;
  const CentroidSet children(
      like, cluster(sample.size() / d, sample.data(), static_cast<int>(d), metric, action.ways));
  ListShapes shapes(children.centroids());
  const std::vector<faiss::idx_t> homes = children.assign(sample);
  for (size_t i = 0; i < homes.size(); ++i) shapes.count(homes[i], &sample[i * d], 1);
  size_t largest = 0;
  for (size_t child = 0; child < action.ways; ++child) {
    shapes.publish(child);
    largest = std::max(largest, shapes.size(child));
    if (shapes.size(child) > 0)
      proposal.routing_centroids.insert(proposal.routing_centroids.end(),
                                        children.centroids()[child],
                                        children.centroids()[child] + d);
  }
  if (static_cast<double>(largest) > kClump * static_cast<double>(homes.size())) {
    action.reason = "its vectors are too alike to be parted";
    return;
  }

  const Load load = now.load(action.list);
  action.ways = shapes.occupied();
  const auto ways = static_cast<double>(action.ways);
  action.alpha = now.alpha;
  const QueryReplay::Split replayed =
      now.replay.split(now.lists(), action.list, {children.centroids(), shapes});
  if (replayed.readers > 0 && !now.options.alpha) {
    constexpr double kMinRatio = 1e-3;
    proposal.readers = replayed.readers;
    proposal.measured_alpha =
        std::min(1.0, alpha_of(now.latency, load.size, ways,
                               std::max(replayed.after / replayed.before, kMinRatio)));
    action.alpha = std::lerp(now.alpha, proposal.measured_alpha,
                             replayed.readers / (replayed.readers + kPriorReaders));
  }
  action.delta = split_delta(now.latency, load, ways, action.alpha);
  const bool gains = action.delta < -min_gain(now.latency);
  action.committed = gains || proposal.forced;
  if (action.committed && !gains) {
    action.reason = format_text("it is %.1f times the mean size", load.size / now.mean_size());
  } else {
    action.reason = format_text("with alpha %.2f, from %.0f replayed queries, it %s", action.alpha,
                                replayed.readers, gains ? "pays" : "does not pay");
  }
}

}  // namespace faiss_aps::maintenance
