#include "faiss_ext/search/link_rule.h"

#include <algorithm>
#include <cmath>

namespace faiss_aps {
namespace {

using probe::kBand;

// The depth is 0 at this threshold, which leaves room for walks that hardly move.
constexpr float kTopThreshold = 2 * kBand;

// A cautious walk is checked against at least so many lists, and so many times the vectors that it
// met. Those take about half as long as it did.
constexpr size_t kMinWitnesses = 8;
constexpr float kListedPerWalked = 2;

// For the controller's bound on an audit, so many estimates count as a list.
constexpr size_t kEstimatesPerList = 100;

float depth_at(float threshold) { return (kTopThreshold - threshold) / kBand; }
float threshold_at(float depth) { return kTopThreshold - kBand * depth; }

}  // namespace

void LinkRule::begin(probe::Ways& ways, probe::Controller& lists, probe::Wanted wanted,
                     probe::YieldRule::Order order, double unlinked, bool filtered) {
  ways_ = &ways;
  order_ = order;
  unlinked_ = unlinked;
  way_.reset();
  if (!filtered && !wanted.is_range()) choose_way(probe::Kind::of(order.label, wanted, 0, {}));
  if (!walks()) lists_.begin(lists, wanted, order, filtered ? &scanner_.selectivity() : nullptr);
}

void LinkRule::begin(const probe::Plan& plan) {
  way_ = probe::Way::links;
  plan_ = plan;
  min_lists_ = kMinWitnesses;
  start();
}

void LinkRule::begin_far(size_t k) {
  // Ordinary queries reach 0.99 a little before this.
  constexpr float kFarDepth = 6;
  constexpr size_t kMaxListsPerAnswer = 30;
  ways_ = nullptr;
  way_ = probe::Way::links;
  const float usual = threshold_at(kFarDepth) + probe::kAuditDepth;
  plan_ = {.verdict = {.setting = {usual, probe::kGroundTruthEpsilon}, .odd_threshold = usual},
           .caution = probe::kAuditDepth,
           .audit = true,
           .max_lists = kMaxListsPerAnswer * (k + kUsualK)};
  min_lists_ = 4 * kMinWitnesses;
  start();
}

void LinkRule::choose_way(probe::Kind kind) {
  kind_ = kind;
  way_ = ways_->choose(kind, order_.goal, unlinked_);
  if (walks()) begin(ways_->walks().plan(kind, order_.goal, order_.mode));
}

void LinkRule::start() {
  setting_ = plan_.setting_for({});
  next_ = Step::look;
  lists_before_.reset();
}

float LinkRule::epsilon() const { return walks() ? setting_.epsilon : lists_.epsilon(); }

std::optional<probe::Walk> LinkRule::walk(const probe::Results& results) {
  if (!way_ && results.full()) {
    choose_way(
        probe::Kind::of(order_.label, results.wanted(), results.answers(), scanner_.selectivity()));
  }
  if (!walks()) return std::nullopt;
  switch (std::exchange(next_, Step::done)) {
    case Step::look:
      next_ = Step::own;
      return probe::Walk();
    case Step::own:
      seeds_.reset({});
      scanner_.walker().sample(seeds_);
      signature_ = probe::signature_of(scanner_, seeds_);
      setting_ = plan_.setting_for(signature_);
      if (!plan_.audit) return probe::Walk{depth_at(setting_.threshold), true};
      next_ = Step::beyond;
      return probe::Walk{depth_at(plan_.verdict.threshold_for(signature_))};
    case Step::beyond: {
      own_work_ = scanner_.work() - scanner_.rerank_work();
      own_estimates_ = scanner_.walker().estimated();
      // Half of the bound is left for the lists.
      const size_t most = std::min(plan_.max_lists / 2, SIZE_MAX / kEstimatesPerList);
      return probe::Walk{depth_at(setting_.threshold), true,
                         std::max(most * kEstimatesPerList, own_estimates_ * 3 / 2)};
    }
    case Step::done:
      break;
  }
  return std::nullopt;
}

bool LinkRule::choose(probe::Scanner& scanner, const probe::Results& results,
                      const probe::Frontier& frontier, probe::Stage& stage) {
  if (!walks()) return lists_.choose(scanner, results, frontier, stage);
  const auto walked = static_cast<float>(scanner_.walker().estimated());
  const auto alike = static_cast<size_t>(kListedPerWalked * walked / scanner.setup().mean_size);
  const size_t count = std::max({frontier.lists, alike, min_lists_});
  if (scanner_.trusts_walk()) {
    const auto is_new = [&](const probe::Neighbour& found) {
      return found.rank != probe::kUnrouted && found.rank >= lists_before_;
    };
    if (plan_.caution < kBand || (lists_before_ && std::ranges::none_of(results.held(), is_new)))
      return false;
    // Until audits have set the threshold, the bound says little of what these queries need.
    const size_t done = scanner_.walker().estimated() / kEstimatesPerList + frontier.lists;
    if (lists_before_ && done + count > plan_.max_lists &&
        (ways_ == nullptr || plan_.verdict.known >= probe::Evidence::kMinAudits))
      return false;
  }
  lists_before_ = frontier.lists;
  next_in_order(scanner, frontier, count, stage);
  return true;
}

// Caution about doubles the re-ranking.
double LinkRule::own_work() const {
  return plan_.audit ? own_work_ + scanner_.rerank_work() / 2 : scanner_.work();
}

// The controller scales this to what audits find.
float LinkRule::yield_left(float threshold) const {
  return (1 - order_.goal.target) * std::exp2((threshold - plan_.verdict.prior_threshold) / kBand);
}

float LinkRule::estimated_recall() const {
  return std::max(0.0F,
                  1 - plan_.estimate_loss -
                      plan_.yield_scale * yield_left(threshold_at(scanner_.walker().depth())));
}

probe::Audit LinkRule::audit(probe::GroundTruth& searched, probe::Wanted wanted,
                             size_t lists) const {
  const Walker& walker = scanner_.walker();
  const float deepest = std::max(threshold_at(walker.depth()), probe::kMinThreshold);
  const float own = std::max(plan_.verdict.threshold_for(signature_), probe::kMinThreshold);
  probe::Audit found{.reach = {deepest, deepest + kBand},
                     .threshold = own,
                     .lists = own_estimates_ / kEstimatesPerList,
                     .yield_left = yield_left(own)};
  const auto answers = searched.answers(wanted);
  if (answers.empty()) return found;

  // An estimate must beat the bound that the others leave, of those that the query itself meets.
  std::ranges::sort(searched.scored, std::less(), &probe::ScoredCandidate::neighbour);
  const size_t held = std::max(wanted.k, probe::Results::kMinSize);
  std::vector<float> thresholds;
  float bound = searched.beyond(wanted);
  for (size_t met = 0; probe::ScoredCandidate& seen : searched.scored) {
    // A walk that takes in its list would meet it for sure. In a calibration, most such answers are
    // hidden only by the hole that the left-out vector leaves, so they count as just out of reach.
    const float surely =
        ways_ == nullptr
            ? walker.depth() + 1
            : std::max(walker.depth(), walker.depth_for(size_t{seen.neighbour.rank} + 1));
    const auto [depth, estimate] =
        walker.meeting(seen.neighbour.position).value_or(Walker::Meeting{surely});
    thresholds.push_back(threshold_at(depth));
    if (seen.neighbour.rank >= walker.scanned()) seen.rough = estimate;
    if (wanted.is_range() || thresholds.back() < own || met++ < held) continue;
    bound = std::max(bound, seen.neighbour.distance);
    break;
  }

  probe::Finds finds;
  for (size_t i = 0; i < answers.size(); ++i) {
    const float epsilon = searched.scored[i].rough.required_epsilon(bound);
    found.required.push_back(probe::pack_required({thresholds[i], epsilon}));
    if (thresholds[i] >= found.reach.band) continue;
    const bool is_near = scanner_.route().stock_nprobe(answers[i]) <= lists;
    float& walked = is_near ? finds.near : finds.far;
    (thresholds[i] > deepest ? walked : finds.listed) += 1 / static_cast<float>(answers.size());
  }
  if (ways_ != nullptr && scanner_.trusts_walk())
    found.reach.beyond = ways_->beyond(kind_, order_.goal, finds);
  return found;
}

}  // namespace faiss_aps
