// Chooses, verifies and commits maintenance actions, a round at a time.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "faiss_ext/io/saved_state.h"
#include "faiss_ext/runtime/lock.h"
#include "maintenance/actions/actions.h"
#include "maintenance/history.h"

namespace faiss_aps::maintenance {

enum class Effort : uint8_t {
  quick,  ///< a write is waiting
  thorough,
  dry_run,  ///< thorough, but nothing is committed
};

/// Decides which lists to work on. The caller must hold the writer lock; searches may go on.
class Scheduler {
 public:
  Scheduler(Core& core, RwLock& lock, History& history)
      : core_(core), lock_(lock), history_(history) {}

  SchedulerState state;

  /// Plans actions on lists that hold about `budget` vectors in all, and commits them. Returns the
  /// part of the budget that it spent: 0 if nothing is left that fits.
  size_t round(size_t budget, Effort effort, MaintenanceReport& report);

  /// The budget that the most urgent action of the last round needed.
  size_t wanted_budget() const { return wanted_budget_; }

  /// Whether the last round found anything to try.
  bool has_work() const { return has_work_; }

  /// Makes lists for vectors that are about to be added, if they are from a new region.
  void make_room(size_t n, const float* x);

  /// Gives the index a new model, unless it is null.
  void install(ModelPtr model);

  /// Forgets all that it knows about particular lists.
  void forget() { notes_.clear(); }

  std::optional<LatencyTable> latency() const {
    return state.options.latency ? state.options.latency : state.profiled;
  }

 private:
  // What keeps a list from being tried again before anything has changed.
  struct Note {
    size_t may_merge_after = 0;  // this much turnover, if it was made by a split
    size_t turnover = 0;         // when its centroid was last known to be right
    double drift = 0;            // of its centroid then, if that was too little to act on
    std::optional<Load> tried;   // when a split or a merge last failed its verification
    size_t tried_turnover = 0;
  };

  Note& note(size_t list) { return notes_[core_.storage.ids.id(list)]; }
  LatencyTable current_latency();
  void rehearse(size_t budget);
  Snapshot recent_queries(size_t budget);
  std::vector<double> access_shares(const Snapshot& seen) const;
  bool propose(const Situation& now, size_t list, Proposal& out);
  std::vector<Proposal> choose(const Situation& now, size_t budget);
  void note_results(const Situation& now, std::span<const Proposal> proposals);
  size_t commit(const Situation& now, std::span<const Proposal> proposals);

  void apply(const Reshape& change, std::span<const Note> born,
             std::span<const History::AccessTransfer> transfers);

  Core& core_;
  RwLock& lock_;
  History& history_;
  std::vector<Note> notes_;  // by list id
  Snapshot rehearsed_;       // searches of stored vectors, which stand in for missing queries
  size_t rehearsed_lists_ = 0;
  size_t rehearsed_size_ = 0;
  size_t renewed_ = 0;  // of those searches, since the index had that many lists and vectors
  size_t rehearsed_changes_ = 0;  // Staleness::changes at the last of them
  bool has_work_ = false;
  size_t wanted_budget_ = 0;
};

}  // namespace faiss_aps::maintenance
