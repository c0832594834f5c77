// The rules that end a user's search.
#pragma once

#include <optional>
#include <vector>

#include "faiss_ext/probe/probe_loop.h"
#include "faiss_ext/probe/yield.h"
#include "faiss_ext/recall/controller.h"

namespace faiss_aps::probe {

/// Scans in order of yield per cost, and stops when that falls below the controller's threshold.
/// Reusable.
class YieldRule final : public StopRule {
 public:
  /// What a search asks of the controller.
  struct Order {
    Goal goal;
    Mode mode;
    uint32_t label = 0;
    float min_epsilon = 0;
  };

  /// `selectivity` is null without a filter. It is read at the first decision, and so must be kept
  /// current by the scanner.
  void begin(Controller& controller, Wanted wanted, Order order, const Selectivity* selectivity);

  float epsilon() const override { return std::max(setting_.epsilon, order_.min_epsilon); }
  bool choose(Scanner& scanner, const Results& results, const Frontier& frontier,
              Stage& stage) override;

  /// Empty if the search ended before any decision. The rest then means nothing.
  const std::optional<Signature>& signature() const { return signature_; }
  Kind kind() const { return kind_; }
  const Ranker& ranker() const { return ranker_; }
  /// This is certain after the first decision.
  bool may_audit() const { return planned_ ? plan_.audit : learns(order_.mode); }
  bool is_deferred() const { return plan_.deferred; }

  float estimated_recall(const Frontier& frontier, size_t all_lists) const;

  /// What an audit showed.
  Audit audit(const GroundTruth& searched, Wanted wanted, const Frontier& frontier);

  /// Begins the last search again, with the same plan.
  void repeat() { signature_.reset(); }

 private:
  void bound_caution(const Frontier& frontier, size_t all_lists);

  Controller* controller_ = nullptr;
  const Selectivity* selectivity_ = nullptr;
  Order order_{};
  Kind kind_;
  Plan plan_;
  bool planned_ = false;
  Setting setting_{};
  Ranker ranker_;
  std::optional<Signature> signature_;
  size_t own_lists_ = 0;  // that the query would read without caution; 0 until that is known
  float own_yield_left_ = 0;
  std::vector<std::pair<float, float>>
      read_;  // the threshold and the yield of each list of an audit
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
