#include "faiss_ext/probe/ground_truth.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <utility>

namespace faiss_aps::probe {
namespace {

// A ground-truth search looks for this many neighbours more than it needs: they show how far to go,
// and make the estimates of the others safe. With many, there is no need.
constexpr size_t kSpare = 8;
constexpr size_t kMany = 32;

// Reach is measured from this many lists before the first.
constexpr float kHeadStart = 8;

// Plays a ground-truth search back, and notes the setting that each true answer needs.
class GroundTruthReplay final : public Scanner, public StopRule {
 public:
  GroundTruthReplay(const GroundTruth& ground_truth, Wanted wanted, const Caps& caps,
                    const Weights& weights)
      : ground_truth_(ground_truth),
        truth_(ground_truth.answers(wanted)),
        thresholds_(ground_truth.cells.size(), kInfinity) {
    ranker_.begin(caps, weights);
    results_.reset(wanted);
    if (truth_.empty()) return;
    edge_ = truth_.back().distance;
    beyond_ = ground_truth.beyond(wanted);
    ties_ = std::ranges::count(truth_, edge_, &Neighbour::distance);
  }

  /// Makes the replay go `depth` lists deep whatever it finds, and take examples on the way.
  void take_examples(size_t depth, size_t phase, std::vector<Example>& examples) {
    depth_ = depth;
    phase_ = phase;
    examples_ = &examples;
    shares_.resize(ground_truth_.cells.size());
    for (const Neighbour& answer : truth_)
      shares_[answer.rank] += 1 / static_cast<float>(truth_.size());
  }

  Trace run() {
    ProbeLoop().run(*this, *this, {}, results_);
    std::ranges::stable_sort(found_, {}, &std::pair<float, RequiredThreshold>::first);
    for (const auto& [distance, requirement] : found_) trace_.required.push_back(requirement);
    trace_.required.resize(truth_.size(), pack_required({-kInfinity, 0}));
    return std::move(trace_);
  }

  const Setup& setup() const override { return ground_truth_.setup; }

  std::span<const Cell> nearest(size_t count) override {
    return std::span(ground_truth_.cells).first(std::min(count, ground_truth_.cells.size()));
  }

  void scan(std::span<const uint32_t> ranks, float /*epsilon*/, Results& results) override {
    likely_.clear();
    for (const uint32_t rank : ranks) {
      for (const ScoredCandidate& seen : ground_truth_.seen_in(rank)) weigh(seen, results);
    }
    // Lists are in order of threshold, which decides between tied answers.
    std::ranges::sort(likely_, {}, [](const Likely& l) { return std::pair(l.distance, l.turn); });
    for (const auto& [distance, turn, seen] : likely_) {
      const bool reranked = distance < results.bound();
      if (reranked) results.push(seen->neighbour);
      if (reranked && !results.wanted().is_range()) {
        note(*seen, 0);
      } else {
        note(*seen, distance == seen->close.distance ? seen->close.required_epsilon(beyond_)
                                                     : required_by_both(*seen));
      }
    }
  }

  void rerank_likely(float /*epsilon*/, Results& /*results*/) override {}
  void rerank_rest(Results& /*results*/) override {}

  float epsilon() const override { return kSureEpsilon; }

  bool choose(Scanner& scanner, const Results& results, const Frontier& frontier,
              Stage& stage) override {
    const bool first = !trace_.signature;
    const bool done =
        examples_ != nullptr ? frontier.lists >= depth_ : found_.size() == truth_.size();
    if (done && !first) return false;
    ranker_.score(scanner, results, frontier);
    if (first) trace_.signature = signature_of(scanner, results);
    if (examples_ != nullptr) sample(frontier);
    const bool more = ranker_.choose(-kInfinity, frontier, stage);
    // A search gets to a list only if its threshold passed that list and all of the stages before.
    const float so_far = lowest_;
    for (const uint32_t rank : stage) {
      thresholds_[rank] = std::min(so_far, ranker_.scores()[rank]);
      lowest_ = std::min(lowest_, thresholds_[rank]);
    }
    if (ties_ > 0)
      std::ranges::sort(stage, std::greater(), [this](uint32_t r) { return thresholds_[r]; });
    return more;
  }

 private:
  struct Likely {
    float distance;
    uint32_t turn;
    const ScoredCandidate* seen;
  };

  // As early_epsilon() says, a range's candidates are all likely, and others if their bare
  // estimates beat the bound. Until there is a bound, only the best get a second look.
  void weigh(const ScoredCandidate& seen, const Results& results) {
    const auto turn = static_cast<uint32_t>(likely_.size());
    const float distance =
        results.full() ? seen.close.distance : std::max(seen.close.distance, seen.rough.distance);
    if (results.wanted().is_range()) {
      likely_.push_back({-kInfinity, turn, &seen});
    } else if (!(seen.rough.distance < results.bound())) {
      note(seen, required_by_both(seen));
    } else if (distance < results.bound()) {
      likely_.push_back({distance, turn, &seen});
    } else {
      note(seen, seen.close.required_epsilon(beyond_));
    }
  }

  // An answer that is not re-ranked early must at last beat the bound that the others leave.
  float required_by_both(const ScoredCandidate& seen) const {
    return std::max(seen.rough.required_epsilon(beyond_), seen.close.required_epsilon(beyond_));
  }

  void note(const ScoredCandidate& seen, float epsilon) {
    if (!claims(seen.neighbour.distance)) return;
    found_.emplace_back(seen.neighbour.distance,
                        pack_required({thresholds_[seen.neighbour.rank], epsilon}));
  }

  // Any vector that ties with the last answer can take its place.
  bool claims(float distance) {
    if (distance != edge_ || ties_ == 0) return distance < edge_;
    --ties_;
    return true;
  }

  // Most lists hold no answer. Those are thinned, the more so the farther they are.
  void sample(const Frontier& frontier) {
    constexpr size_t kPerOctave = 2;
    const size_t window = ranker_.scores().size();
    const size_t phase = phase_ + examples_->size();
    for (size_t rank = 1; rank < window; ++rank) {
      if (frontier.has(rank)) continue;
      const size_t stride = shares_[rank] > 0 ? 1 : std::bit_ceil(rank + 1) / (2 * kPerOctave) + 1;
      if ((rank + phase) % stride != 0) continue;
      examples_->push_back({ranker_.features(rank), shares_[rank], static_cast<float>(stride)});
    }
  }

  const GroundTruth& ground_truth_;
  std::span<const Neighbour> truth_;
  float edge_ = -kInfinity;
  float beyond_ = 0;
  size_t ties_ = 0;
  Ranker ranker_;
  Results results_;
  std::vector<float> thresholds_;  // by rank
  float lowest_ = kInfinity;
  std::vector<Likely> likely_;
  std::vector<std::pair<float, RequiredThreshold>> found_;
  Trace trace_;
  size_t depth_ = 0;
  size_t phase_ = 0;
  std::vector<Example>* examples_ = nullptr;
  std::vector<float> shares_;  // by rank
};

}  // namespace

Wanted ground_truth_depth(Wanted wanted) {
  return {std::max(wanted.k, std::min(kMany, wanted.k + kSpare)), wanted.radius};
}

float GroundTruthRule::reach_after(float needed) {
  constexpr float kSafety = 1.3F;
  return std::clamp(kSafety * needed, 2.0F, kFar);
}

bool GroundTruthRule::choose(Scanner& scanner, const Results& results, const Frontier& frontier,
                             Stage& stage) {
  const auto last = static_cast<float>(std::ranges::max(results.held(), {}, &Neighbour::rank).rank);
  const float farthest = 2 * kNear * last + kFar * kHeadStart;
  const auto horizon = static_cast<size_t>(std::min(reach_ * (last + kHeadStart), farthest));
  // Small stages keep the bound tight.
  const size_t count = std::min(frontier.lists, std::max(horizon, frontier.lists) - frontier.lists);
  next_in_order(scanner, frontier, count, stage);
  return true;
}

float GroundTruth::needed_reach() const {
  std::vector<uint32_t> ranks{0};
  for (const Neighbour& near : answers({1 + kSpare})) ranks.push_back(near.rank);
  std::ranges::sort(ranks);
  float needed = 0;
  for (size_t i = 1; i < ranks.size(); ++i)
    needed = std::max(
        needed, static_cast<float>(ranks[i]) / (static_cast<float>(ranks[i - 1]) + kHeadStart));
  return needed;
}

void GroundTruth::take_answers(Results& results) {
  results.sort();
  truth.assign(results.held().begin(), results.held().end());
}

void GroundTruth::finish(Scanner& scanner, Results& results, const Frontier& frontier) {
  setup = scanner.setup();
  const auto near = scanner.nearest(std::max(frontier.stage_of.size(), kSignatureLists));
  cells.assign(near.begin(), near.end());
  take_answers(results);
  // A counting sort by rank.
  starts.assign(cells.size() + 2, 0);
  for (const ScoredCandidate& seen : scored) ++starts[seen.neighbour.rank + 2];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<ScoredCandidate> sorted(scored.size());
  for (const ScoredCandidate& seen : scored) sorted[starts[seen.neighbour.rank + 1]++] = seen;
  scored = std::move(sorted);
}

std::span<const Neighbour> GroundTruth::answers(Wanted wanted) const {
  if (!wanted.is_range()) return std::span(truth).first(std::min(wanted.k, truth.size()));
  return {truth.begin(), std::ranges::lower_bound(truth, wanted.radius, {}, &Neighbour::distance)};
}

float GroundTruth::beyond(Wanted wanted) const {
  if (wanted.is_range()) return wanted.radius;
  return truth[std::min(std::max(wanted.k, Results::kMinSize), truth.size() - 1)].distance;
}

void GroundTruth::add_runner_up() {
  std::optional<Neighbour> best;
  for (const ScoredCandidate& seen : scored) {
    if (truth.back() < seen.neighbour && (!best || seen.neighbour < *best)) best = seen.neighbour;
  }
  if (best) truth.push_back(*best);
}

Trace trace(const GroundTruth& ground_truth, Wanted wanted, const Caps& caps,
            const Weights& weights) {
  return GroundTruthReplay(ground_truth, wanted, caps, weights).run();
}

void collect_examples(const GroundTruth& ground_truth, size_t k, size_t depth, const Caps& caps,
                      const Weights& weights, size_t phase, std::vector<Example>& examples) {
  GroundTruthReplay replay(ground_truth, {k}, caps, weights);
  replay.take_examples(depth, phase, examples);
  replay.run();
}

}  // namespace faiss_aps::probe
