#include "faiss_ext/probe/calibration.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "faiss_ext/probe/regression.h"
#include "faiss_ext/probe/table_by_k.h"

namespace faiss_aps::probe {
namespace {

// The recall of one query varies less as k grows, so fewer queries measure it as well.
struct RowPlan {
  size_t k;
  size_t measured;  // queries that set the threshold
  size_t fitted;    // the first of them, which also fit the weights
};
constexpr std::array<RowPlan, 7> kPlans{{{1, Calibration::kMaxQueries, 1200},
                                         {3, 3000, 800},
                                         {10, 2000, 500},
                                         {30, 1000, 250},
                                         {100, 500, 120},
                                         {300, 160, 50},
                                         {1000, 80, 30}}};

constexpr size_t kPilots = 200;

// Standard errors of safety. The promise has room for 0.01 below the target and 0.03 above it.
// A query for one neighbour is all or nothing, so a user's own sample is noisiest there.
double margin(const Row& row) { return row.k == 1 ? 2.2 : 1.5; }

// The number of lists that holds nearly all true answers. Deeper decisions hardly ever happen.
size_t useful_depth(std::span<const GroundTruth> ground_truths, size_t k) {
  constexpr double kNearlyAll = 0.995;
  std::vector<uint32_t> ranks{0};
  for (const GroundTruth& ground_truth : ground_truths) {
    for (const Neighbour& answer : ground_truth.answers({k})) ranks.push_back(answer.rank);
  }
  const auto at =
      ranks.begin() + static_cast<ptrdiff_t>(kNearlyAll * static_cast<double>(ranks.size()));
  std::ranges::nth_element(ranks, at);
  return *at + 1;
}

// The work on one query grows with its k.
double cost(size_t k) { return 1 + static_cast<double>(k) / 50; }

Job fit(std::span<const GroundTruth> truths, Row& row, const Caps& caps, Budget& budget) {
  const size_t depth = useful_depth(truths, row.k);
  const Weights by_rank = prior_weights();
  std::vector<std::vector<Example>> each(truths.size());
  const auto collect = [&](size_t i) {
    collect_examples(truths[i], row.k, depth, caps, by_rank, i, each[i]);
  };
  co_await budget.for_each(truths.size(), collect, cost(row.k) / 4);
  std::vector<Example> examples;
  for (const std::vector<Example>& own : each)
    examples.insert(examples.end(), own.begin(), own.end());
  co_await fit_yield(examples, row.weights, budget);
}

}  // namespace

void Row::add(std::span<const Trace> traces) {
  for (const Trace& trace : traces) {
    outcomes.add(trace.required);
    if (trace.signature) signatures.add(*trace.signature);
  }
  outcomes.required.shrink_to_fit();
}

Job calibrate(Calibration& made, size_t vectors, size_t queries, bool light, float reach,
              const Caps& caps, GroundTruthSearch ground_truth, Budget& budget) {
  const auto share = [&](size_t count) { return std::min(light ? count / 3 : count, queries); };
  std::vector<std::vector<Trace>> traces;
  for (const RowPlan& plan : kPlans) {
    if (2 * plan.k > vectors) break;
    made.by_k.push_back({.k = plan.k});
    traces.emplace_back(share(plan.measured));
  }
  const size_t rows = made.by_k.size();
  const auto top_k = [&](size_t i) {
    size_t top = rows - 1;
    while (i >= traces[top].size()) --top;
    return kPlans[top].k;
  };
  const auto search = [&](size_t i) {
    return ground_truth(i, ground_truth_depth({top_k(i)}), reach);
  };
  const auto cost_of = [&](size_t i) { return cost(top_k(i)); };

  // Ground truths are large, so only those that fit the weights are kept until the weights are
  // known.
  std::vector<GroundTruth> kept(share(kPlans[0].fitted));
  // The pilots are the last of them, which ask for the fewest neighbours.
  const size_t others = kept.size() - std::min(kept.size(), kPilots);
  const auto keep = [&](size_t i) { kept[i] = search(i); };
  const auto keep_pilot = [&](size_t i) { keep(others + i); };
  co_await budget.for_each(kept.size() - others, keep_pilot);
  for (const GroundTruth& pilot : std::span(kept).subspan(others))
    made.needed_reach = std::max(made.needed_reach, pilot.needed_reach());
  reach = std::min(reach, GroundTruthRule::reach_after(made.needed_reach));
  co_await budget.for_each(others, keep, cost_of);
  for (size_t r = 0; r < rows; ++r)
    co_await fit(std::span(kept).first(share(kPlans[r].fitted)), made.by_k[r], caps, budget);

  const auto replay = [&](size_t i) {
    const GroundTruth searched = i < kept.size() ? std::move(kept[i]) : search(i);
    for (size_t r = 0; r < rows && i < traces[r].size(); ++r)
      traces[r][i] = trace(searched, {kPlans[r].k}, caps, made.by_k[r].weights);
  };
  co_await budget.for_each(traces[0].size(), replay, cost_of);
  for (size_t r = 0; r < rows; ++r) made.by_k[r].add(traces[r]);
}

Weights Calibration::weights(size_t k) const {
  return interpolate(by_k, k, std::mem_fn(&Row::weights));
}

const Moments& Calibration::signatures(size_t k) const {
  const auto apart = [k](const Row& row) {
    return std::abs(std::log(static_cast<double>(row.k) / static_cast<double>(k)));
  };
  return std::ranges::min_element(by_k, {}, apart)->signatures;
}

Setting Calibration::setting(size_t k, Goal goal) const {
  const auto [threshold, epsilon] = interpolate(by_k, k, [&](const Row& row) {
    const Setting own = row.outcomes.solve(goal, k, margin(row), estimate_share);
    return std::array{own.threshold, own.epsilon};
  });
  return {threshold, epsilon};
}

float Calibration::estimate_loss(size_t k, float epsilon) const {
  return interpolate(by_k, k, [&](const Row& row) {
    const SampleMean kept = row.outcomes.recall({-kInfinity, epsilon}, row.outcomes.size());
    return std::array{static_cast<float>(1 - kept.mean)};
  })[0];
}

size_t Calibration::bytes() const {
  size_t sum = 0;
  for (const Row& row : by_k) sum += sizeof(row) + row.outcomes.bytes();
  return sum;
}

}  // namespace faiss_aps::probe
