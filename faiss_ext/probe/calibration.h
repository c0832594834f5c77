// Yield models and measured outcomes for a table of k, from a sample of queries.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "faiss_ext/probe/ground_truth.h"
#include "faiss_ext/probe/outcomes.h"
#include "faiss_ext/runtime/job.h"

namespace faiss_aps::probe {

struct Row {
  size_t k = 0;
  Weights weights{};
  Outcomes outcomes;
  Moments signatures;  ///< empty in a file that predates them

  void add(std::span<const Trace> traces);
};

/// A k between two rows is interpolated in log k. One beyond the last gets the last.
struct Calibration {
  /// More sample queries than this go unused.
  static constexpr size_t kMaxQueries = 4000;

  std::vector<Row> by_k;  ///< empty if nothing is calibrated

  /// Of the recall that a goal lets go, the share that estimates may lose. It is small where
  /// re-ranking more candidates is cheaper than reading more lists.
  float estimate_share = 0.12F;

  float needed_reach = 0;     ///< the largest among the first ground-truth searches
  bool from_queries = false;  ///< whether the sample was the user's, and not stored vectors

  bool covers(size_t k) const { return k <= by_k.back().k; }
  Weights weights(size_t k) const;
  /// Those of the nearest row.
  const Moments& signatures(size_t k) const;
  Setting setting(size_t k, Goal goal) const;

  /// The share of true answers that estimates lose at this epsilon.
  float estimate_loss(size_t k, float epsilon) const;

  size_t bytes() const;
};

/// Finds the ground truth of sample query i. Called from many threads.
using GroundTruthSearch = std::function<GroundTruth(size_t i, Wanted depth, float reach)>;

/// Calibrates an index of `vectors` on `queries` sample queries, which must be in random order.
/// The first few are searched at `reach`, and show what the others need.
/// A `light` calibration does a third of the work, for an index whose audits will check it anyway.
/// A step of the budget is about one search for a small k. What is passed by reference must last.
Job calibrate(Calibration& made, size_t vectors, size_t queries, bool light, float reach,
              const Caps& caps, GroundTruthSearch ground_truth, Budget& budget);

}  // namespace faiss_aps::probe
