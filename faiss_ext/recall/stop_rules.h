// The rules that end a user's search.
#pragma once

#include <optional>
#include <vector>

#include "faiss_ext/probe/probe_loop.h"
#include "faiss_ext/probe/yield.h"
#include "faiss_ext/recall/tuner.h"

namespace faiss_aps::probe {

/// Scans in order of yield per cost, and stops when that falls below the tuned threshold. Reusable.
class YieldRule final : public StopRule {
 public:
  /// `selectivity` is read at the first decision, and so must be kept current by the scanner.
  void begin(const Caps& caps, Tuner& tuner, Wanted wanted, Goal goal,
             const Selectivity& selectivity, float least_epsilon);

  float epsilon() const override { return std::max(plan_.setting.epsilon, least_epsilon_); }
  bool choose(Scanner& scanner, const Results& results, const Frontier& frontier,
              Stage& stage) override;

  /// Empty if the search ended before any decision.
  const std::optional<Signature>& signature() const { return signature_; }
  Kind kind() const { return kind_; }
  const Plan& plan() const { return plan_; }
  const Ranker& ranker() const { return ranker_; }

  /// The share of the true answers that the model, uncorrected, expects the search to have missed.
  float yield_left(const Frontier& frontier, size_t all_lists) const;
  float estimated_recall(const Frontier& frontier, size_t all_lists) const;

 private:
  const Caps* caps_ = nullptr;
  Tuner* tuner_ = nullptr;
  const Selectivity* selectivity_ = nullptr;
  Goal goal_{};
  Kind kind_;
  Plan plan_;
  float least_epsilon_ = 0;
  Ranker ranker_;
  std::optional<Signature> signature_;
};

/// Adaptive Partition Scanning as published (Mohoney et al., OSDI 2025): the caps of the nearest
/// tenth of the lists are scaled to sum to 1, the first list gets the product of their
/// complements, and the search stops when the scanned probabilities reach the target.
class QuakeRule final : public StopRule {
 public:
  QuakeRule(const Caps& caps, float target) : caps_(caps), target_(target) {}

  float epsilon() const override { return kSureEpsilon; }
  bool choose(Scanner& scanner, const Results& results, const Frontier& frontier,
              Stage& stage) override;

  float estimated_recall() const { return scanned_; }

 private:
  const Caps& caps_;
  float target_;
  float scanned_ = 0;
  std::vector<float> shares_;
};

}  // namespace faiss_aps::probe
