// How the recall that a search can see, against what the index stores, relates to the user's.
#pragma once

#include <functional>
#include <span>

#include "faiss_aps/adaptive.h"
#include "faiss_ext/recall/standing_queries.h"

namespace faiss_aps {

/// This is for an index that stores its vectors as they are, where the two are the same. For lossy
/// codes, see CodeCeiling.
class Fidelity {
 public:
  struct State {
    float reached_target = 0;  ///< a named target that was once under the ceiling
    StandingQueries::State standing;
  };

  explicit Fidelity(const Adaptive& settings) : settings_(settings) {}
  virtual ~Fidelity() = default;

  /// The index's own target.
  virtual float target(size_t /*k*/) const { return settings_.recall_target; }
  /// Throws if no search can reach the goal. `named` says that it is the call's own.
  virtual void check(size_t /*k*/, probe::Goal /*goal*/, bool /*named*/) const {}
  /// What a search must aim at, to give the user this goal.
  virtual probe::Goal aim(size_t /*k*/, probe::Goal goal) const { return goal; }
  /// The user's recall, from a search's.
  virtual float restate(size_t /*k*/, float recall) const { return recall; }
  /// Restates statistics. Safe during searches.
  virtual void report(size_t /*k*/, Statistics& /*out*/) {}
  /// The model or the index's target is new.
  virtual void review() {}

  /// Writes. The first two come before the index changes, and may throw; the others after, and not.
  virtual void adding(size_t /*n*/, const float* /*x*/, const idx_t* /*ids*/) {}
  /// Returns false if the other index's vectors must be shown to adding() instead.
  virtual bool merging(const Fidelity& /*other*/, idx_t /*add_id*/) { return false; }
  virtual void added(size_t /*n*/, const float* /*x*/, const idx_t* /*ids*/) {}
  virtual void removed(std::span<const idx_t> /*ids*/) {}
  virtual void renamed(const std::function<idx_t(idx_t)>& /*rename*/) {}
  virtual void cleared() {}

  /// Null if there are none.
  virtual const StandingQueries* standing() const { return nullptr; }
  virtual State state() const { return {}; }
  virtual void restore(State&& /*state*/) {}

 protected:
  const Adaptive& settings_;
};

}  // namespace faiss_aps
