#include "faiss_ext/probe/calibration.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "faiss_ext/probe/ladder.h"
#include "faiss_ext/probe/regression.h"
#include "faiss_ext/runtime/parallel.h"

namespace faiss_aps::probe {
namespace {

// The recall of one query varies less as k grows, so fewer queries measure it as well.
struct RungPlan {
  size_t k;
  size_t measured;  // queries that set the level
  size_t fitted;    // the first of them, which also fit the weights
};
constexpr std::array<RungPlan, 7> kPlans{{{1, Calibration::kMostQueries, 1200},
                                          {3, 3000, 800},
                                          {10, 2000, 500},
                                          {30, 1000, 250},
                                          {100, 500, 120},
                                          {300, 160, 50},
                                          {1000, 80, 30}}};

constexpr size_t kPilots = 200;

// Standard errors of safety. The promise has room for 0.01 below the target and 0.03 above it.
// A query for one neighbour is all or nothing, so a user's own sample is noisiest there.
double margin(const Rung& rung) { return rung.k == 1 ? 2.2 : 1.5; }

// The number of lists that holds nearly all true answers. Deeper decisions hardly ever happen.
size_t useful_depth(std::span<const Survey> surveys, size_t k) {
  constexpr double kNearlyAll = 0.995;
  std::vector<uint32_t> ranks{0};
  for (const Survey& survey : surveys) {
    for (const Neighbour& answer : survey.answers({k})) ranks.push_back(answer.rank);
  }
  const auto at =
      ranks.begin() + static_cast<ptrdiff_t>(kNearlyAll * static_cast<double>(ranks.size()));
  std::ranges::nth_element(ranks, at);
  return *at + 1;
}

Weights fit(std::span<const Survey> surveys, size_t k, const Caps& caps) {
  const size_t depth = useful_depth(surveys, k);
  const YieldModel by_rank{fit_yield({})};
  std::vector<Example> examples;
  for (const Survey& survey : surveys) collect_examples(survey, k, depth, caps, by_rank, examples);
  return fit_yield(examples);
}

void summarise(std::span<const Trace> traces, Rung& rung) {
  constexpr double kLeastSpread = 0.02;  // Keeps a constant feature from raising alarms.
  std::array<Mean, Signature().size()> means;
  for (const Trace& trace : traces) {
    rung.outcomes.add(trace.needs);
    for (size_t i = 0; i < means.size(); ++i) means[i].add(trace.signature[i]);
  }
  rung.outcomes.needs.shrink_to_fit();
  for (size_t i = 0; i < means.size(); ++i) {
    const auto [mean, error] = means[i].estimate();
    rung.mean[i] = static_cast<float>(mean);
    rung.spread[i] = static_cast<float>(std::max(error * std::sqrt(traces.size()), kLeastSpread));
  }
}

}  // namespace

Calibration calibrate(size_t vectors, size_t queries, bool light, float reach, const Caps& caps,
                      const Surveyor& survey) {
  const auto share = [&](size_t count) { return std::min(light ? count / 3 : count, queries); };
  Calibration made;
  std::vector<std::vector<Trace>> traces;
  for (const RungPlan& plan : kPlans) {
    if (2 * plan.k > vectors) break;
    made.ladder.push_back({.k = plan.k});
    traces.emplace_back(share(plan.measured));
  }
  const size_t rungs = made.ladder.size();
  const auto survey_for_ladder = [&](size_t i) {
    size_t top = rungs - 1;
    while (i >= traces[top].size()) --top;
    return survey(i, survey_depth({kPlans[top].k}), reach);
  };

  // Surveys are large, so only those that fit the weights are kept until the weights are known.
  std::vector<Survey> kept(share(kPlans[0].fitted));
  // The pilots are the last of them, which ask for the fewest neighbours.
  const size_t others = kept.size() - std::min(kept.size(), kPilots);
  parallel_for(kept.size() - others,
               [&](size_t i) { kept[others + i] = survey_for_ladder(others + i); });
  for (const Survey& pilot : std::span(kept).subspan(others))
    made.needed_reach = std::max(made.needed_reach, pilot.needed_reach());
  reach = std::min(reach, SurveyRule::reach_after(made.needed_reach));
  parallel_for(others, [&](size_t i) { kept[i] = survey_for_ladder(i); });
  parallel_for(rungs, [&](size_t r) {
    const auto sample = std::span(kept).first(share(kPlans[r].fitted));
    made.ladder[r].weights = fit(sample, kPlans[r].k, caps);
  });
  parallel_for(traces[0].size(), [&](size_t i) {
    const Survey surveyed = i < kept.size() ? std::move(kept[i]) : survey_for_ladder(i);
    for (size_t r = 0; r < rungs && i < traces[r].size(); ++r) {
      traces[r][i] = trace(surveyed, {kPlans[r].k}, caps, {made.ladder[r].weights});
    }
  });
  for (size_t r = 0; r < rungs; ++r) summarise(traces[r], made.ladder[r]);
  return made;
}

Weights Calibration::weights(size_t k) const {
  return interpolate(ladder, k, std::mem_fn(&Rung::weights));
}
Signature Calibration::mean(size_t k) const {
  return interpolate(ladder, k, std::mem_fn(&Rung::mean));
}
Signature Calibration::spread(size_t k) const {
  return interpolate(ladder, k, std::mem_fn(&Rung::spread));
}

Setting Calibration::setting(size_t k, Goal goal) const {
  const auto [level, epsilon] = interpolate(ladder, k, [&](const Rung& rung) {
    const Setting own = rung.outcomes.solve(goal, k, margin(rung), estimate_share);
    return std::array{own.level, own.epsilon};
  });
  return {level, epsilon};
}

float Calibration::estimate_loss(size_t k, float epsilon) const {
  return interpolate(ladder, k, [&](const Rung& rung) {
    const Estimate kept = rung.outcomes.recall({-kInfinity, epsilon}, rung.outcomes.size());
    return std::array{static_cast<float>(1 - kept.mean)};
  })[0];
}

size_t Calibration::bytes() const {
  size_t sum = 0;
  for (const Rung& rung : ladder) {
    sum += sizeof(rung) + sizeof(Need) * rung.outcomes.needs.capacity() +
           rung.outcomes.counts.capacity();
  }
  return sum;
}

}  // namespace faiss_aps::probe
