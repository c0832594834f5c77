// Merges a list that costs more to route to than it saves into its neighbours.
#include <algorithm>
#include <array>
#include <map>
#include <ranges>

#include "maintenance/actions/actions.h"

namespace faiss_aps::maintenance {
namespace {

constexpr size_t kSample = 32;
// Vectors may go to lists this much farther than those lists' own. Beyond it, the receiver's shape
// would no longer tell queries what it holds.
constexpr double kMaxStretch = 3;

// Of a list's readers, only those that did not read the receiver add to its access, and only so far
// as what moved makes it worth reading.
Load gain(Load list, Load receiver, double share, double strangers) {
  const double moved = share * list.size;
  return {moved, strangers * list.access * moved / (list.size + receiver.size)};
}

// The `strangers` that a split at this alpha assumes between its halves: see
// QueryReplay::strangers().
double split_strangers(double alpha) { return 2 * (1 / alpha - 1); }

}  // namespace

bool propose_merge(const Situation& now, size_t list, Proposal& out) {
  const Load load = now.load(list);
  out.action.kind = MaintenanceAction::Kind::merge;
  if (now.store().centroids().size() < 2) return false;
  if (load.size == 0) {
    out.action.delta = -now.latency.per_list;
    // An encoding centroid that no other list has is part of the training, and later vectors may
    // need it. It goes only if the data has left it, and has left many.
    const ListShapes& shapes = now.store().shapes();
    constexpr size_t kListsPerEmpty = 5;
    if (shapes.turnover(list) > 0 &&
        kListsPerEmpty * (now.access.size() - shapes.occupied()) > now.access.size())
      return true;
    const auto lists = std::views::iota(size_t{0}, now.access.size());
    return std::ranges::any_of(lists, [&](size_t other) {
      return now.load(other).size > 0 && share_codes(now.core.storage, list, other);
    });
  }
  out.forced = !now.by_cost() && 4 * load.size < now.usual_size;
  // Until the receivers are known, take one like this list, and what undoes a split at this alpha.
  const Load other{std::max(load.size, now.mean_size() / 2), load.access};
  const std::array receivers{Receiver{other, gain(load, other, 1, split_strangers(now.alpha))}};
  out.action.delta = merge_delta(now.latency, load, receivers);
  return out.forced || (now.by_cost() && out.action.delta < -min_gain(now.latency) &&
                        load.size < now.mean_size());
}

void verify_merge(const Situation& now, Proposal& proposal) {
  MaintenanceAction& action = proposal.action;
  const Load load = now.load(action.list);
  if (load.size == 0) {
    action.committed = true;
    action.reason = "it is empty";
    return;
  }
  const auto [centroids, shapes] = now.lists();
  const size_t d = centroids.d();
  std::vector<float> sample = now.sample(action.list, kSample);
  const size_t count = sample.size() / d;
  std::map<size_t, double> shares;
  double stretched = 0;
  double usual = 0;
  scan::Router::Scratch scratch;
  for (float* x = sample.data(); x != sample.data() + sample.size(); x += d) {
    if (centroids.by_direction()) normalise(x, d, x);
    const std::span<const float> distances = centroids.router().distances(x, scratch);
    size_t nearest = action.list;
    for (size_t list = 0; list < distances.size(); ++list) {
      const bool nearer = nearest == action.list || distances[list] < distances[nearest];
      if (nearer && list != action.list && shapes.size(list) > 0 &&
          share_codes(now.core.storage, action.list, list))
        nearest = list;
    }
    if (nearest == action.list) {
      action.reason = "no other list can take its codes unchanged";
      return;
    }
    shares[nearest] += 1 / static_cast<double>(count);
    stretched += distances[nearest];
    usual += shapes.cell(nearest, 0, 0).radius2;
  }

  for (const auto& [list, share] : shares) proposal.receiver_lists.push_back(list);
  const std::vector<double> strangers =
      now.replay.strangers(now.lists(), action.list, proposal.receiver_lists);
  bool overfills = false;
  for (const size_t list : proposal.receiver_lists) {
    // Never less than a split of the result would assume, or the two would undo each other.
    const double strange =
        std::max(strangers[proposal.receivers.size()], split_strangers(now.alpha));
    const auto& [before, gained] = proposal.receivers.emplace_back(
        now.load(list), gain(load, now.load(list), shares[list], strange));
    const Load after{before.size + gained.size, before.access + gained.access};
    overfills = overfills || (gained.size > before.size / 10 &&
                              (after.size > (kMaxOverMean - 1) * now.mean_size() ||
                               split_delta(now.latency, after, 2, now.alpha) < 0));
  }
  action.delta = merge_delta(now.latency, load, proposal.receivers);
  if (proposal.forced) {
    action.committed = true;
    action.reason = "it is under a quarter of the usual size";
  } else if (stretched > kMaxStretch * usual) {
    action.reason = "its vectors are far from every other list";
  } else if (overfills) {
    action.reason = "a receiver would need splitting";
  } else {
    action.committed = action.delta < -min_gain(now.latency);
    action.reason = action.committed ? "it costs more in routing than it saves in scanning"
                                     : "its receivers would be read more than it saves";
  }
}

}  // namespace faiss_aps::maintenance
