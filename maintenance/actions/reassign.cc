// Turns committed actions into moves of vectors, each to the list that is now nearest.
#include <algorithm>
#include <map>
#include <optional>

#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/scan/selection.h"
#include "maintenance/actions/actions.h"
#include "maintenance/actions/centroid_set.h"

namespace faiss_aps::maintenance {
namespace {

using faiss::idx_t;
using Kind = MaintenanceAction::Kind;

// A new centroid can win vectors only from lists near it. This many are checked.
constexpr size_t kNeighbours = 16;
constexpr size_t kBlock = 4096;

// Vectors, and the list that each goes to.
struct Moves {
  std::vector<Position> from;
  std::vector<idx_t> to;
};

// Lists that vectors may go to, by the numbers that they have before any list is dropped.
struct Targets {
  std::vector<idx_t> lists;
  std::vector<float> routing_centroids;

  void add(size_t list, const float* centroid, size_t d) {
    lists.push_back(static_cast<idx_t>(list));
    routing_centroids.insert(routing_centroids.end(), centroid, centroid + d);
  }
};

// The work of one call of reassign().
class Reassignment {
 public:
  Reassignment(const Core& core, std::span<const Proposal> proposals, std::span<const float> seeds)
      : core_(core),
        centroids_(core.storage.store().centroids()),
        d_(centroids_.d()),
        is_dropped_(centroids_.size()) {
    for (const Proposal& proposal : proposals) {
      if (!proposal.action.committed) continue;
      committed_.emplace_back(&proposal, centroids_.size() + change_.parents.size());
      change_.routing_centroids.insert(change_.routing_centroids.end(),
                                       proposal.routing_centroids.begin(),
                                       proposal.routing_centroids.end());
      change_.parents.resize(change_.routing_centroids.size() / d_, proposal.action.list);
      change_.dropped.push_back(proposal.action.list);
      is_dropped_[proposal.action.list] = true;
    }
    change_.routing_centroids.insert(change_.routing_centroids.end(), seeds.begin(), seeds.end());
    change_.parents.resize(change_.routing_centroids.size() / d_, Reshape::kNoParent);
    std::ranges::sort(change_.dropped, std::greater());
  }

  Reshape run() {
    Targets all;
    std::optional<CentroidSet> everywhere;
    if (!codes_keep_centroid(core_.storage) && !committed_.empty()) {
      for (size_t list = 0; list < centroids_.size() + change_.parents.size(); ++list) {
        if (list >= centroids_.size() || !is_dropped_[list]) all.add(list, centroid(list), d_);
      }
      everywhere.emplace(centroids_, all.routing_centroids);
    }
    const auto rivals = find_rivals();
    std::vector<Moves> moves(committed_.size() + rivals.size());
    parallel_for(moves.size(), [&](size_t i) {
      if (i >= committed_.size()) {
        const auto& [list, its_rivals] = rivals[i - committed_.size()];
        moves[i] = contest(list, its_rivals);
      } else if (const auto [proposal, first] = committed_[i];
                 everywhere && proposal->action.kind != Kind::compact) {
        moves[i] = scatter(proposal->action.list, all, *everywhere);
      } else if (proposal->action.size > 0) {
        const Targets own = successors(*proposal, first);
        moves[i] =
            scatter(proposal->action.list, own, CentroidSet(centroids_, own.routing_centroids));
      }
    });
    for (const Moves& part : moves) {
      change_.from.insert(change_.from.end(), part.from.begin(), part.from.end());
      change_.to.insert(change_.to.end(), part.to.begin(), part.to.end());
    }
    return std::move(change_);
  }

 private:
  const float* centroid(size_t list) const {
    return list < centroids_.size() ? centroids_[list]
                                    : &change_.routing_centroids[(list - centroids_.size()) * d_];
  }

  // The only lists that can take a proposal's codes as they are.
  Targets successors(const Proposal& proposal, size_t first) const {
    Targets own;
    for (size_t i = 0; i < proposal.routing_centroids.size() / d_; ++i)
      own.add(first + i, centroid(first + i), d_);
    for (const size_t list : proposal.receiver_lists) own.add(list, centroid(list), d_);
    return own;
  }

  // For each list that stays, the new centroids that may be nearer to some of its vectors.
  std::vector<std::pair<size_t, Targets>> find_rivals() const {
    std::map<size_t, Targets> rivals;
    scan::Router::Scratch scratch;
    scan::Selection selection;
    for (size_t i = 0; i < change_.parents.size(); ++i) {
      const size_t born = centroids_.size() + i;
      const uint32_t parent = change_.parents[i];
      // A seed shares no encoding centroid with an old list, and a centroid that has not moved wins
      // nothing.
      const bool is_seed = parent == Reshape::kNoParent;
      if (is_seed && codes_keep_centroid(core_.storage)) continue;
      if (!is_seed && std::equal(centroid(born), centroid(born) + d_, centroid(parent))) continue;
      selection.reset(centroids_.router().distances(centroid(born), scratch));
      for (const uint32_t list : selection.next(kNeighbours + 1, probe::kInfinity)) {
        if (!is_dropped_[list] && share_codes(core_.storage, list, parent))
          rivals[list].add(born, centroid(born), d_);
      }
    }
    return {rivals.begin(), rivals.end()};
  }

  // Sends each of a list's vectors to the nearest target.
  Moves scatter(size_t list, const Targets& targets, const CentroidSet& set) const {
    const ListView view = core_.storage.store().open(list);
    Moves moves;
    std::vector<float> block;
    for (size_t first = 0; first < view.size; first += kBlock) {
      block.resize(std::min(kBlock, view.size - first) * d_);
      for (size_t i = 0; i * d_ < block.size(); ++i) {
        moves.from.push_back({static_cast<uint32_t>(list), static_cast<uint32_t>(first + i)});
        core_.storage.store().copy_vector(moves.from.back(), &block[i * d_]);
      }
      for (const idx_t nearest : set.assign(block)) moves.to.push_back(targets.lists[nearest]);
    }
    return moves;
  }

  // Moves the vectors of a list that one of its rivals is nearer to.
  Moves contest(size_t list, const Targets& rivals) const {
    const ListView view = core_.storage.store().open(list);
    Moves moves;
    std::vector<float> buffer(d_);
    const bool by_direction = centroids_.by_direction();
    for (uint32_t i = 0; i < view.size; ++i) {
      const float* x = core_.storage.store().vector(view, i, buffer.data());
      float best = distance_between(x, centroids_[list], d_, by_direction);
      idx_t winner = -1;
      for (const idx_t rival : rivals.lists) {
        const float distance = distance_between(x, centroid(rival), d_, by_direction);
        if (distance < best) winner = rival;
        best = std::min(best, distance);
      }
      if (winner < 0) continue;
      moves.from.push_back({static_cast<uint32_t>(list), i});
      moves.to.push_back(winner);
    }
    return moves;
  }

  const Core& core_;
  const Centroids& centroids_;
  size_t d_;
  std::vector<bool> is_dropped_;
  // Each with the number of its first new list.
  std::vector<std::pair<const Proposal*, size_t>> committed_;
  Reshape change_;
};

}  // namespace

Reshape reassign(const Core& core, std::span<const Proposal> proposals,
                 std::span<const float> seeds) {
  return Reassignment(core, proposals, seeds).run();
}

}  // namespace faiss_aps::maintenance
