#include "faiss_ext/recall/ways.h"

#include <algorithm>
#include <cmath>

#include "faiss_ext/probe/table_by_k.h"

namespace faiss_aps::probe {
namespace {

// A way must be this much cheaper to be changed to: work is only a model of time, and the new way
// must be learned.
constexpr float kGain = 1.15F;
// The settings of a way that is still being learned swing widely, and its work with them.
constexpr float kGainWhileCautious = 2;

// The mean work of so many queries is known to within about a tenth.
constexpr size_t kQueriesPerMean = 128;

// The work of each way, mixed in the logarithm of the share that may be missed.
std::pair<float, float> calibrated_work(const std::vector<WayCosts>& costs, size_t k, Goal goal) {
  const auto logs = interpolate(costs, k, std::mem_fn(&WayCosts::logs));
  const auto& targets = WayCosts::kTargets;
  const size_t below = goal.target > targets[1] ? 1 : 0;
  const float weight =
      std::max(0.0F, std::log((1 - goal.target) / (1 - targets[below])) /
                         std::log((1 - targets[below + 1]) / (1 - targets[below])));
  const auto of = [&](size_t way) {
    return std::exp(std::lerp(logs[2 * below + way], logs[2 * below + 2 + way], weight));
  };
  return {of(0), of(1)};
}

}  // namespace

float Ways::Choice::other() const { return other_then * std::pow(work / work_then, 0.75F); }

Ways::Ways(const Caps& caps, State state)
    : costs_(std::move(state.model.costs)),
      walks_(
          std::make_shared<RecallModel>(caps, Measurements(), std::move(state.model.calibration)),
          state.learned) {
  for (const Choice& choice : state.choices) {
    choices_[{choice.label, choice.filter, choice.size, choice.misses}] = choice;
    clock_ = std::max(clock_, choice.used);
  }
}

Ways::State Ways::state() const {
  State state{{walks_.model().calibration, costs_}, walks_.learned()};
  const MutexLock lock(mutex_);
  for (const auto& [key, choice] : choices_) state.choices.push_back(choice);
  return state;
}

size_t Ways::bytes() const {
  const size_t audits = walks_.bytes();
  const MutexLock lock(mutex_);
  return audits + choices_.size() * sizeof(Choice);
}

Ways::Choice& Ways::choice_for(Kind kind, Goal goal) {
  const Key key{kind.label, kind.filter, std::ilogb(kind.resembles * kind.resembles),
                std::ilogb(1 - goal.target)};
  if (const auto known = choices_.find(key); known != choices_.end()) return known->second;
  auto [work, other] = calibrated_work(costs_, kind.resembles, goal);
  const bool covered = kind.resembles <= costs_.back().k;
  // No margin is asked for here, as a calibration overstates what walks need.
  const Way way = covered && other < work ? Way::links : Way::lists;
  if (way == Way::links) std::swap(work, other);
  if (!covered) other = kInfinity;
  const auto [label, filter, size, misses] = key;
  Choice& made = choices_[key] = {label, filter, size, misses, way, work, work, other, 0, ++clock_};
  forget_least_used(choices_);
  return made;
}

Way Ways::choose(Kind kind, Goal goal, double unlinked) {
  const MutexLock lock(mutex_);
  Choice& choice = choice_for(kind, goal);
  choice.used = ++clock_;
  return unlinked > 0 && choice.work + unlinked > kGain * choice.other() ? Way::lists : choice.way;
}

void Ways::observe(Kind kind, Goal goal, Way way, double work, bool cautious) {
  const MutexLock lock(mutex_);
  Choice& choice = choice_for(kind, goal);
  if (way != choice.way) return;
  choice.work += (static_cast<float>(work) - choice.work) / kQueriesPerMean;
  ++choice.queries;
  // While a way is learned after a change, its cost moves though the queries do not.
  if (choice.changed && choice.queries < Evidence::kMaxAudits) choice.work_then = choice.work;
  if (choice.queries % kQueriesPerMean != 0) return;
  const float other = choice.other();
  if (choice.work < (cautious ? kGainWhileCautious : kGain) * other) return;
  choice.way = way == Way::lists ? Way::links : Way::lists;
  choice.other_then = std::exchange(choice.work, other);
  choice.work_then = other;
  choice.queries = 0;
  choice.changed = true;
}

// Capture and recapture: the last band shows what share of a walk's hardest answers the lists hold.
// Those that it misses are harder still, so the lists are taken to lack half as many again.
float Ways::beyond(Kind kind, Goal goal, Finds seen) {
  constexpr float kFade = 1 - 1.0F / Evidence::kMaxAudits;
  constexpr float kHarder = 1.5F;
  const MutexLock lock(mutex_);
  auto& [near, far, listed] = choice_for(kind, goal).finds;
  near = kFade * near + seen.near;
  far = kFade * far + seen.far;
  listed = kFade * listed + seen.listed;
  // As if one more answer had been found in each way.
  const float one = 1 / static_cast<float>(std::min<size_t>(kind.resembles, kUsualK));
  const float missed = kHarder * (listed + one) * (far + one) / (near + one);
  constexpr float kMaxRatio = 2;  // that of misses which fall by a third in each band
  return std::min(missed / (near + far + listed + 3 * one), kMaxRatio);
}

Way Ways::latest(std::optional<uint32_t> label) const {
  const MutexLock lock(mutex_);
  const Choice* latest = nullptr;
  for (const auto& [key, choice] : choices_) {
    if (choice.label == label.value_or(choice.label) &&
        (latest == nullptr || choice.used > latest->used))
      latest = &choice;
  }
  return latest != nullptr ? latest->way : Way::lists;
}

}  // namespace faiss_aps::probe
