// A ground-truth search is one query searched far enough to know its true neighbours, and recorded.
// Replaying it runs the probe loop for any smaller k, and tells what every setting would have
// found.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "faiss_ext/probe/outcomes.h"
#include "faiss_ext/probe/probe_loop.h"
#include "faiss_ext/probe/regression.h"
#include "faiss_ext/probe/signature.h"
#include "faiss_ext/probe/yield.h"

namespace faiss_aps::probe {

/// An estimate of a distance.
struct Estimate {
  float distance = -kInfinity;
  float error = 0;  ///< one standard error; 0 if there was no estimate

  float less(float epsilon) const { return distance - epsilon * error; }

  /// The epsilon at which it is below `bound`.
  float required_epsilon(float bound) const { return error > 0 ? (distance - bound) / error : 0; }
};

/// A vector whose exact distance was computed.
struct ScoredCandidate {
  Neighbour neighbour;
  Estimate rough;  ///< from its list's scan
  Estimate close;  ///< from a second look, or the same
};

struct GroundTruth {
  Setup setup;
  std::vector<Cell> cells;
  std::vector<ScoredCandidate> scored;  ///< by rank
  std::vector<uint32_t> starts;         ///< of each rank's scored candidates
  std::vector<Neighbour> truth;         ///< best first

  /// Completes a ground-truth search whose scored candidates the scanner has written.
  void finish(Scanner& scanner, Results& results, const Frontier& frontier);

  /// The part of that which a walk needs. It cannot be replayed.
  void take_answers(Results& results);

  /// For a search that asked for no spare neighbours: adds the best of the others that it scored.
  void add_runner_up();

  std::span<const ScoredCandidate> seen_in(size_t rank) const {
    return std::span(scored).subspan(starts[rank], starts[rank + 1] - starts[rank]);
  }

  /// The least reach that would have led from each of the nearest neighbours to the next.
  float needed_reach() const;

  /// The true answers.
  std::span<const Neighbour> answers(Wanted wanted) const;
  /// The distance that would take the place of a missed answer.
  float beyond(Wanted wanted) const;
};

/// What a ground-truth search must ask for, to be replayed for `wanted`.
Wanted ground_truth_depth(Wanted wanted);

/// Scans in routing order until the lists have long stopped giving: `reach` times as far as the
/// last list that gave a neighbour, and then some.
class GroundTruthRule final : public StopRule {
 public:
  /// Enough for any stored vector as a query, and for any query. Queries unlike the stored vectors
  /// can have answers much farther down the routing order.
  static constexpr float kNear = 8;
  static constexpr float kFar = 64;

  /// The reach for queries like some whose largest GroundTruth::needed_reach() was this.
  static float reach_after(float needed);

  explicit GroundTruthRule(float reach) : reach_(reach) {}
  float epsilon() const override { return kGroundTruthEpsilon; }

  /// Laxer than a search's, so that a replay in another order finds the distances that it wants.
  float early_epsilon(const Wanted& /*wanted*/) const override { return 1; }
  bool choose(Scanner& scanner, const Results& results, const Frontier& frontier,
              Stage& stage) override;

 private:
  float reach_;
};

/// What one replay shows.
struct Trace {
  std::vector<RequiredThreshold> required;  ///< one for each true answer, best first
  std::optional<Signature> signature;       ///< if there was a decision
};

Trace trace(const GroundTruth& ground_truth, Wanted wanted, const Caps& caps,
            const Weights& weights);

/// Appends a sample of the lists that a search of `depth` lists would weigh, with their true yield.
/// `phase` varies which are taken.
void collect_examples(const GroundTruth& ground_truth, size_t k, size_t depth, const Caps& caps,
                      const Weights& weights, size_t phase, std::vector<Example>& examples);

}  // namespace faiss_aps::probe
