// The one probe loop. Searches, audits and calibration differ only in scanner and stop rule.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "faiss_aps/geometry.h"
#include "faiss_ext/probe/results.h"

namespace faiss_aps::probe {

/// What stays fixed during one query.
struct Setup {
  size_t lists = 0;         ///< that hold vectors
  float mean_size = 1;      ///< of those lists
  float origin = 0;         ///< the distance of a vector at no distance from the query
  float distance_unit = 1;  ///< a squared distance is (distance - origin) / distance_unit
};

/// Needs results.full().
inline Ball ball_of(const Results& results, const Setup& setup) {
  const float edge = results.edge();
  return {edge, std::max(0.0F, (edge - setup.origin) / setup.distance_unit)};
}

/// A stage that follows the links between vectors. The first only looks at where it will start.
struct Walk {
  float depth = -kInfinity;  ///< each step of 1 about doubles the work
  bool last = false;
  size_t max_vectors = std::numeric_limits<size_t>::max();  ///< no round begins after this many
};

/// One query's access to an index. Lists are named by rank, their place in routing order.
class Scanner {
 public:
  virtual ~Scanner() = default;

  virtual const Setup& setup() const = 0;

  /// The nearest `count` lists, or all if there are fewer. Earlier ranks never change.
  virtual std::span<const Cell> nearest(size_t count) = 0;

  /// Reads these lists. A scanner that estimates distances may drop a vector whose estimate is
  /// `epsilon` standard errors too large. It offers the others to `results` now, or keeps them as
  /// candidates.
  virtual void scan(std::span<const uint32_t> ranks, float epsilon, Results& results) = 0;

  /// Walks on, after so many of the nearest lists were scanned. The last walk offers what they all
  /// found, as scan() and rerank_rest() would.
  virtual void walk(Walk /*stage*/, size_t /*scanned*/, float /*epsilon*/, Results& /*results*/) {}

  /// Offers those candidates of the last scan whose estimate is less than `epsilon` errors too
  /// large.
  virtual void rerank_likely(float epsilon, Results& results) = 0;

  /// Offers all candidates that can still matter.
  virtual void rerank_rest(Results& results) = 0;
};

/// The lists that have been scanned.
struct Frontier {
  std::vector<uint32_t> stage_of;  ///< by rank; stages count from 1, and 0 is not yet
  uint32_t stages = 0;
  size_t lists = 0;
  size_t vectors = 0;
  bool capped = false;  ///< whether Limits::vectors ended the search

  uint32_t stage(size_t rank) const { return rank < stage_of.size() ? stage_of[rank] : 0; }
  bool has(size_t rank) const { return stage(rank) != 0; }

  /// Each stage may make the work four times as much: 1, 3, 12, 48, ... lists. Choosing twice as
  /// often saves no lists.
  size_t next_stage_size() const { return 3 * lists; }
};

using Stage = std::vector<uint32_t>;

class StopRule {
 public:
  virtual ~StopRule() = default;

  virtual float epsilon() const = 0;

  /// For Scanner::rerank_likely, before each choice.
  virtual float early_epsilon(const Wanted& wanted) const;

  /// Asked before each stage of lists: a walk that comes first. The lists so far must be the
  /// nearest.
  virtual std::optional<Walk> walk(const Results& /*results*/) { return std::nullopt; }

  /// Fills the empty `stage` with the ranks to scan next. Returns false if they are the last.
  virtual bool choose(Scanner& scanner, const Results& results, const Frontier& frontier,
                      Stage& stage) = 0;
};

/// Fills `stage` with the next `count` ranks, for a search that has kept to routing order.
void next_in_order(Scanner& scanner, const Frontier& frontier, size_t count, Stage& stage);

/// Scans every list.
class ExhaustiveRule final : public StopRule {
 public:
  explicit ExhaustiveRule(float epsilon) : epsilon_(epsilon) {}
  float epsilon() const override { return epsilon_; }
  bool choose(Scanner& scanner, const Results& results, const Frontier& frontier,
              Stage& stage) override;

 private:
  float epsilon_;
};

struct Limits {
  size_t min_lists = 1;
  size_t vectors = std::numeric_limits<size_t>::max();  ///< no list is begun after this many
};

/// Reusable: it keeps its buffers from one query to the next.
class ProbeLoop {
 public:
  const Frontier& run(Scanner& scanner, StopRule& rule, Limits limits, Results& results);
  const Frontier& frontier() const { return frontier_; }

 private:
  void admit(Scanner& scanner, size_t max_vectors);

  Frontier frontier_;
  Stage stage_;
};

}  // namespace faiss_aps::probe
