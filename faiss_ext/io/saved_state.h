// All that is saved and cloned beside a stock index, as plain data.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "faiss_aps/maintenance.h"
#include "faiss_ext/index/core.h"

namespace faiss_aps {

/// What a Core knows that cannot be derived from its index.
struct CoreState {
  float recall_target = 0;
  float confidence = 0;
  bool adaptive = true;
  bool learning = true;
  bool spherical = false;  ///< FAISS saves neither this nor `max_codes`
  size_t max_codes = 0;
  IdPolicy ids;
  NprobePolicy::State nprobe;
  Staleness staleness;
  ProbeOptions options;  ///< with a null geometry if its name is not built in
  Measurements measured;
  probe::Calibration calibration;
  probe::Controller::Learned learned;
  Fidelity::State fidelity;
  std::vector<float> routing_centroids;
  bool has_originals = false;
  size_t links = 0;  ///< of each vector
  std::optional<probe::Ways::State> ways;
};

CoreState capture(Core& core);

/// What the scheduler has been told, and has measured.
struct SchedulerState {
  MaintenanceOptions options;
  std::optional<LatencyTable> profiled;
  std::string hardware;  ///< that it was profiled on
  size_t profiled_size = 0;
  double alpha = 0.75;        ///< until splits have measured it
  double alpha_readers = 50;  ///< the weight of that
  double usual_size = 0;
};

/// How to build an HNSW quantizer like the user's.
struct GraphOptions {
  int neighbours;
  int ef_search;
  int ef_construction;
};

/// What an IndexMaintained adds.
struct MaintainerState {
  SchedulerState scheduler;
  bool automatic_nlist = false;
  std::optional<GraphOptions> graph;
  std::vector<idx_t> waiting_ids;  ///< of the vectors that wait for the codes to be trained
  std::vector<float> waiting;
  idx_t last_id = -1;  ///< handed out meanwhile
};

/// All that a stock index lacks.
struct SavedState {
  bool is_subclass = false;
  CoreState core;
  std::optional<MaintainerState> maintainer;
  std::unique_ptr<Originals> originals;  ///< Saving does not copy them here.
  SavedLinks links;
  /// Where the vectors of `links` are now. If there is no such thing, they are in the lists' order.
  std::optional<std::vector<std::optional<Position>>> link_order;
};

/// Takes all but the maintainer's state.
void restore(Core& core, SavedState& saved);

}  // namespace faiss_aps
