// When maintenance runs: in slices that writes pay for, in the background, or when asked.
#pragma once

#include <chrono>

#include "maintenance/actions/graph_rebuild.h"
#include "maintenance/scheduler.h"

namespace faiss_aps::maintenance {

/// A run of rounds, and what they have done so far.
struct Pass {
  MaintainOptions options;
  MaintenanceReport report;
  bool begun = false;
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();

  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
};

/// Decides when the scheduler runs, and on what budget. The caller must hold the writer lock.
class Pacer {
 public:
  Pacer(Core& core, RwLock& lock, History& history);

  Scheduler scheduler;
  GraphRebuild graph;

  /// Gives credit for so many vectors written.
  void earn(size_t written);
  /// Does what the credit pays for.
  void spend(size_t written);
  /// Does one round whatever the credit. Returns whether work is left.
  bool run_in_background();
  /// Takes a call of maintain() one round further. Returns false once its report is complete.
  /// `holder` has the vectors: see PretrainingBuffer.
  bool advance(Pass& pass, const Core& holder);

  const MaintenanceReport& totals() const { return totals_; }
  void note_failure(const std::exception& error) noexcept;

 private:
  bool begin(Pass& pass, const Core& holder);
  size_t round_budget() const;
  bool graph_is_due() const { return !scheduler.has_work() && graph.is_due(core_.storage); }
  void rebuild_graph();
  void record(Pass& pass);

  Core& core_;
  RwLock& lock_;
  const History& history_;
  MaintenanceReport totals_;
  size_t credit_ = 0;  // vectors that maintenance may handle
  size_t unseen_ = 0;  // credit earned since the last look for work
};

}  // namespace faiss_aps::maintenance
