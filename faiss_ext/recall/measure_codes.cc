#include "faiss_ext/recall/measure_codes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "faiss_ext/recall/imputation.h"
#include "faiss_ext/runtime/parallel.h"

namespace faiss_aps {
namespace {

using probe::CodeLoss;

using Score = CodeScores::Score;

Score score(const StandingQueries& standing, size_t i, const Imputer& imputer,
            const CodedIndex& index, Aims aims) {
  const StandingQuery& query = standing.state().queries[i];
  const auto source = imputer.source(i);
  // A query serves the k that it was made for. Taking any that happens to know k neighbours would
  // favour those in thinly filled regions.
  const auto serves = [&](size_t k) { return 3 * k <= 2 * query.met.depth; };
  const auto by_k =
      std::span(CodeLoss::kTableKs).first(std::ranges::count_if(CodeLoss::kTableKs, serves));
  if (!source || by_k.empty()) return {};
  std::vector<float> x(index.store.centroids().d());
  standing.get(query, x.data());
  const bool informed = query.unmet.ids.empty() && query.met.ids.size() >= by_k.back();
  const auto best = index.nearest(x.data(), informed ? by_k.back() : query.unmet.depth, source);
  const Neighbours truth = informed ? query.met : imputer.complete(i, x.data(), best);
  if (truth.ids.size() < by_k.back()) return {};

  Score scored{.weight = query.weight};
  for (const faiss::idx_t id : std::span(truth.ids).first(by_k.back())) {
    if (std::ranges::count(query.met.ids, id) == 0)
      scored.imputed += 1 / static_cast<double>(by_k.back());
  }
  std::vector<faiss::idx_t> by_codes;
  for (size_t rank = 0; rank < std::min(best.size(), by_k.back()); ++rank)
    by_codes.push_back(index.store.id_at(best[rank].second));
  for (const size_t k : by_k) {
    scored.hits.emplace_back().fill(truth.hits(k, by_codes));
    for (size_t aim = 0; aims == Aims::all && CodeLoss::kAims[aim] < 1; ++aim) {
      const auto found =
          index.prober.search(index.controller, x.data(), k, CodeLoss::kAims[aim], source);
      scored.hits.back()[aim] = truth.hits(k, found);
    }
  }
  return scored;
}

// A query keeps its priority while it lives, and the last digits of that are arbitrary. So turns
// favour no age, and queries that come while others are scored get their share of them.
uint64_t turn(const StandingQuery& query) {
  constexpr int kLastDigits = 12;  // bits
  return std::rotr(std::bit_cast<uint32_t>(query.priority), kLastDigits);
}

// In steps. The work grows with the neighbours to find, and 1,000 queries take about 4,000.
double cost(const StandingQuery& query) {
  constexpr double kNeighboursPerStep = 12;
  return static_cast<double>(query.met.depth) / kNeighboursPerStep;
}

// Whole counts in proportion to the weights, which add up to `total`.
std::vector<uint32_t> apportion(std::span<const double> weights, double sum, double total) {
  std::vector<uint32_t> counts;
  double owed = 0;
  for (const double weight : weights) {
    owed += weight / sum * total;
    owed -= counts.emplace_back(static_cast<uint32_t>(std::max(0.0, std::round(owed))));
  }
  return counts;
}

}  // namespace

void CodeScores::add(const StandingQueries& standing, const CodedIndex& index, Aims aims,
                     double& steps) {
  std::vector<std::pair<uint64_t, double>> waiting;
  for (const StandingQuery& query : standing.state().queries) {
    if (turn(query) >= next_turn_) waiting.emplace_back(turn(query), cost(query));
  }
  std::ranges::sort(waiting);
  auto unpaid = waiting.begin();
  for (; unpaid != waiting.end() && unpaid->second <= steps; ++unpaid) steps -= unpaid->second;
  if (unpaid == waiting.begin() && !waiting.empty()) return;
  last_changes_ = standing.changes();
  if (next_turn_ == 0) first_changes_ = last_changes_;
  const uint64_t first_turn = next_turn_;
  next_turn_ = unpaid == waiting.end() ? kTurns : std::prev(unpaid)->first + 1;
  const auto has_turn = [&](const StandingQuery& query) {
    return first_turn <= turn(query) && turn(query) < next_turn_;
  };

  const StandingQueries current = standing.flushed(has_turn);
  if (!current.speak_for(index.store.shapes().vectors())) return;
  const std::vector<StandingQuery>& queries = current.state().queries;
  const Imputer imputer(current, index);
  std::vector<size_t> taken;
  for (size_t i = 0; i < queries.size(); ++i) {
    if (has_turn(queries[i])) taken.push_back(i);
  }
  const size_t first = scores_.size();
  scores_.resize(first + taken.size());
  parallel_for(taken.size(), [&](size_t i) {
    scores_[first + i] = score(current, taken[i], imputer, index, aims);
  });
}

CodeLoss CodeScores::loss() const {
  constexpr double kMinQueries = 30;  // Fewer do not even show their own error.
  CodeLoss loss{.changes = last_changes_ - std::min(first_changes_, last_changes_)};
  probe::Mean imputed;
  for (const Score& own : scores_) imputed.add(own.imputed, own.weight);
  loss.imputed = static_cast<float>(imputed.estimate().mean);
  for (size_t row = 0; row < CodeLoss::kTableKs.size(); ++row) {
    std::array<std::vector<double>, CodeLoss::kAims.size()> by_hits;
    by_hits.fill(std::vector<double>(CodeLoss::kTableKs[row] + 1));
    double sum = 0;
    double squares = 0;
    for (const auto& [hits, unused, weight] : scores_) {
      if (row >= hits.size()) continue;
      sum += weight;
      squares += weight * weight;
      for (size_t aim = 0; aim < by_hits.size(); ++aim) by_hits[aim][hits[row][aim]] += weight;
    }
    // Kish's effective sample size.
    const double effective = sum > 0 ? sum * sum / squares : 0;
    if (effective < kMinQueries) break;
    CodeLoss::Row& counted = loss.by_k.emplace_back(CodeLoss::kTableKs[row]);
    for (size_t aim = 0; aim < by_hits.size(); ++aim)
      counted.by_hits[aim] = apportion(by_hits[aim], sum, effective);
  }
  return loss;
}

}  // namespace faiss_aps
