// The actions on lists: what each works from, and what it decides. None changes the index.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "faiss_aps/maintenance.h"
#include "faiss_ext/index/writing.h"
#include "maintenance/cost_model.h"
#include "maintenance/replay.h"

namespace faiss_aps::maintenance {

/// The index and its queries, as they stand. Nothing writes to the index while this is in use.
struct Situation {
  const Core& core;
  const MaintenanceOptions& options;
  const LatencyTable& latency;
  QueryReplay replay;
  std::vector<double> access;  ///< by list
  double alpha;                ///< as measured on earlier splits
  double usual_size;           ///< for MaintenancePolicy::size_thresholds
  double min_drift;            ///< of a centroid that is worth moving, in squared radii

  const ListStore& store() const { return core.storage.store(); }
  ListSet lists() const { return {store().centroids(), store().shapes()}; }
  Load load(size_t list) const {
    return {static_cast<double>(store().shapes().size(list)), access[list]};
  }
  bool by_cost() const { return options.policy == MaintenancePolicy::cost_model; }

  double mean_size() const {
    return static_cast<double>(store().shapes().vectors()) /
           static_cast<double>(store().shapes().occupied());
  }

  /// Up to `count` of a list's vectors, evenly spaced.
  std::vector<float> sample(size_t list, size_t count) const {
    const size_t size = store().lists().list_size(list);
    const size_t d = store().centroids().d();
    count = std::min(count, size);
    std::vector<float> rows(count * d);
    for (size_t i = 0; i < count; ++i)
      store().copy_vector({static_cast<uint32_t>(list), static_cast<uint32_t>(i * size / count)},
                          &rows[i * d]);
    return rows;
  }
};

/// An action on one list, which is dropped if the action is committed.
struct Proposal {
  MaintenanceAction action;
  bool forced = false;                   ///< by the list's size, whatever the cost model says
  std::vector<float> routing_centroids;  ///< of the lists that replace it
  std::vector<Receiver> receivers;
  std::vector<size_t> receiver_lists;
  double readers = 0;  ///< replayed queries behind action.alpha
  double measured_alpha = 0;
  double drift = 0;  ///< of its centroid, in squared radii
};

/// No list is larger than this many times the mean after maintenance, unless it cannot be split.
inline constexpr double kMaxOverMean = 4;

/// Estimates. Each returns false if the list needs no such action.
bool propose_split(const Situation& now, size_t list, Proposal& out);
bool propose_merge(const Situation& now, size_t list, Proposal& out);

/// Verifications. Each completes the proposal, and sets action.committed and action.reason.
void verify_split(const Situation& now, Proposal& proposal);
void verify_merge(const Situation& now, Proposal& proposal);
void verify_refinement(const Situation& now, Proposal& proposal);

/// Centroids for new lists, if these vectors, about to be added, are from a new region.
std::vector<float> seed_centroids(const ListStore& store, size_t n, const float* x);

/// Decides where the vectors of the committed proposals go, and which of their neighbours' follow.
/// `seeds` are the centroids of more new lists, which replace none.
Reshape reassign(const Core& core, std::span<const Proposal> proposals,
                 std::span<const float> seeds = {});

}  // namespace faiss_aps::maintenance
