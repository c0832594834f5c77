#include "faiss_ext/probe/survey.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>
#include <utility>

namespace faiss_aps::probe {
namespace {

// With fewer neighbours than this, the last list that gave one is a poor guide to how far to go.
constexpr size_t kLeastDepth = 32;

// Plays a survey back, and notes the setting that each true answer needs.
class Replay final : public Scanner, public StopRule {
 public:
  Replay(const Survey& survey, Wanted wanted, const Caps& caps, const YieldModel& model)
      : survey_(survey), truth_(survey.answers(wanted)), levels_(survey.cells.size(), kInfinity) {
    ranker_.begin(caps, model);
    results_.reset(wanted);
    if (truth_.empty()) return;
    edge_ = truth_.back().key;
    ties_ = std::ranges::count(truth_, edge_, &Neighbour::key);
  }

  /// Makes the replay go `depth` lists deep whatever it finds, and take examples on the way.
  void take_examples(size_t depth, std::vector<Example>& examples) {
    depth_ = depth;
    examples_ = &examples;
    shares_.resize(survey_.cells.size());
    for (const Neighbour& answer : truth_)
      shares_[answer.rank] += 1 / static_cast<float>(truth_.size());
  }

  Trace run() {
    ProbeLoop().run(*this, *this, {}, results_);
    std::ranges::stable_sort(found_, {}, &std::pair<float, Need>::first);
    for (const auto& [key, need] : found_) trace_.needs.push_back(need);
    trace_.needs.resize(truth_.size(), pack_need({-kInfinity, 0}));
    return std::move(trace_);
  }

  const Setup& setup() const override { return survey_.setup; }

  std::span<const Cell> nearest(size_t count) override {
    return std::span(survey_.cells).first(std::min(count, survey_.cells.size()));
  }

  void scan(std::span<const uint32_t> ranks, float /*epsilon*/, Results& results) override {
    hits_.clear();
    for (const uint32_t rank : ranks) {
      for (const Sighting& seen : survey_.seen_in(rank)) {
        results.push(seen.neighbour);
        if (claims(seen.neighbour.key)) hits_.push_back(&seen);
      }
    }
    // Candidates are confirmed best first, so each must beat the bound that the others leave.
    for (const Sighting* hit : hits_) {
      const float epsilon = hit->error > 0 ? (hit->estimate - results.runner_up()) / hit->error : 0;
      found_.emplace_back(hit->neighbour.key, pack_need({levels_[hit->neighbour.rank], epsilon}));
    }
  }

  float epsilon() const override { return kSureEpsilon; }

  bool choose(Scanner& scanner, const Results& results, const Frontier& frontier,
              Stage& stage) override {
    const bool first = trace_.dimension == 0;
    const bool done =
        examples_ != nullptr ? frontier.lists >= depth_ : found_.size() == truth_.size();
    if (done && !first) return false;
    ranker_.score(scanner, results, frontier);
    if (first) {
      trace_.signature = ranker_.signature(frontier);
      trace_.dimension = ranker_.dimension();
    }
    if (examples_ != nullptr) sample(frontier);
    const bool more = ranker_.choose(-kInfinity, frontier, stage);
    // A search gets to a list only if its level passed that list and all of the stages before.
    const float so_far = lowest_;
    for (const uint32_t rank : stage) {
      levels_[rank] = std::min(so_far, ranker_.scores()[rank]);
      lowest_ = std::min(lowest_, levels_[rank]);
    }
    if (ties_ > 0)
      std::ranges::sort(stage, std::greater(), [this](uint32_t r) { return levels_[r]; });
    return more;
  }

 private:
  // Any vector that ties with the last answer can take its place.
  bool claims(float key) {
    if (key != edge_ || ties_ == 0) return key < edge_;
    --ties_;
    return true;
  }

  // Most lists hold no answer. Those are thinned, the more so the farther they are.
  void sample(const Frontier& frontier) {
    constexpr size_t kPerOctave = 2;
    const size_t window = ranker_.scores().size();
    const size_t phase = examples_->size();
    for (size_t rank = 1; rank < window; ++rank) {
      if (frontier.has(rank)) continue;
      const size_t stride = shares_[rank] > 0 ? 1 : std::bit_ceil(rank + 1) / (2 * kPerOctave) + 1;
      if ((rank + phase) % stride != 0) continue;
      examples_->push_back({ranker_.features(rank), shares_[rank], static_cast<float>(stride)});
    }
  }

  const Survey& survey_;
  std::span<const Neighbour> truth_;
  float edge_ = -kInfinity;
  size_t ties_ = 0;
  Ranker ranker_;
  Results results_;
  std::vector<float> levels_;  // by rank
  float lowest_ = kInfinity;
  std::vector<const Sighting*> hits_;
  std::vector<std::pair<float, Need>> found_;
  Trace trace_;
  size_t depth_ = 0;
  std::vector<Example>* examples_ = nullptr;
  std::vector<float> shares_;  // by rank
};

}  // namespace

Wanted survey_depth(Wanted wanted) { return {std::max(kLeastDepth, wanted.k), wanted.radius}; }

bool SurveyRule::choose(Scanner& scanner, const Results& results, const Frontier& frontier,
                        Stage& stage) {
  const size_t last = std::ranges::max(results.held(), {}, &Neighbour::rank).rank;
  const size_t horizon = std::max(reach_ * last + extra_lists_, frontier.lists);
  next_in_order(scanner, frontier, std::min(frontier.next_stage_size(), horizon - frontier.lists),
                stage);
  return true;
}

void Survey::finish(Scanner& scanner, Results& results, const Frontier& frontier) {
  setup = scanner.setup();
  const auto near = scanner.nearest(frontier.lists);
  cells.assign(near.begin(), near.end());
  results.sort();
  truth.assign(results.held().begin(), results.held().end());
  // A counting sort by rank.
  starts.assign(cells.size() + 2, 0);
  for (const Sighting& seen : sightings) ++starts[seen.neighbour.rank + 2];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Sighting> sorted(sightings.size());
  for (const Sighting& seen : sightings) sorted[starts[seen.neighbour.rank + 1]++] = seen;
  sightings = std::move(sorted);
}

std::span<const Neighbour> Survey::answers(Wanted wanted) const {
  if (!wanted.is_range()) return std::span(truth).first(std::min(wanted.k, truth.size()));
  return {truth.begin(), std::ranges::lower_bound(truth, wanted.radius, {}, &Neighbour::key)};
}

float Survey::recall(Wanted wanted, std::span<const Neighbour> found) const {
  const auto right = answers(wanted);
  if (right.empty()) return 1;
  const auto hits =
      std::ranges::count_if(found, [&](const Neighbour& n) { return n.key <= right.back().key; });
  return std::min(1.0F, static_cast<float>(hits) / static_cast<float>(right.size()));
}

Trace trace(const Survey& survey, Wanted wanted, const Caps& caps, const YieldModel& model) {
  return Replay(survey, wanted, caps, model).run();
}

void collect_examples(const Survey& survey, size_t k, size_t depth, const Caps& caps,
                      const YieldModel& model, std::vector<Example>& examples) {
  Replay replay(survey, {k}, caps, model);
  replay.take_examples(depth, examples);
  replay.run();
}

}  // namespace faiss_aps::probe
