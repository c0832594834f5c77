#include "faiss_ext/recall/tuner.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace faiss_aps::probe {
namespace {

// Audits are weighed this many at a time.
constexpr size_t kGroup = 8;
// Fewer than this cannot set a threshold.
constexpr size_t kMinAudits = 32;
// Queries of a new kind get this many audits that go very far, to show how far the rest must go.
constexpr size_t kMinFarAudits = 128;

// A stream remembers this many, and learns from at least kMinToLearn.
constexpr size_t kWindow = 2500;
constexpr size_t kMinToLearn = 200;
constexpr size_t kWindowNeeds = 60'000;
// Standard errors of safety on a threshold that was set by audits.
constexpr double kMargin = 1.0;
// On an index that keeps changing, a threshold is soon out of date. Each epoch brings a few more
// audits, and the threshold rests on the last few hundred.
constexpr size_t kAuditsPerEpoch = 14;
constexpr size_t kChangingWindow = 320;
constexpr double kChangingMargin = 1.3;
// Queries may follow the change, which is then larger for them than for the index. So of the first
// few after it, each that falls in a renewed list outdates its share of the audits.
constexpr size_t kWatched = 32;

// Routine audits may take this share of the work, and as much again is put by for learning.
constexpr double kAuditShare = 0.012;
// At most one query in this many gets a routine audit, which keeps audits out of the 99th
// percentile.
constexpr size_t kMinGap = 500;
// Learning may run up this many audits, so queries that never settle cannot slow the index for
// long.
constexpr double kMaxAllowance = 10'000;

// Classes of filter share and of range size are this factor apart.
constexpr double kClassRatio = 8;

int size_class(double size) {
  return static_cast<int>(std::lround(std::log(size) / std::log(kClassRatio)));
}

// A goal that lets `factor` times as much go.
Goal scale_misses(Goal goal, float factor) {
  const auto scaled = [factor](float share) {
    return std::max(share / 2, 1 - (1 - share) * factor);
  };
  return {scaled(goal.target), goal.confidence > 0 ? scaled(goal.confidence) : 0};
}

// How many audits bring the standard error of the recall well inside the promise.
size_t audits_to_learn(const Outcomes& outcomes, Setting setting, Goal goal) {
  if (outcomes.size() < kMinToLearn) return kMinToLearn;
  const double wanted_error = std::min(0.0045, 0.15 * (1 - goal.target));
  const double ratio = outcomes.recall(setting, outcomes.size()).error / wanted_error;
  double audits = static_cast<double>(outcomes.size()) * ratio * ratio;
  if (goal.confidence > 0) {
    constexpr double kConfidenceError = 0.008;
    audits = std::max(
        audits, goal.confidence * (1 - goal.confidence) / (kConfidenceError * kConfidenceError));
  }
  return static_cast<size_t>(std::clamp<double>(audits, kMinToLearn, kWindow));
}

// In standard errors. It is high because the test is made again and again.
constexpr double kSignificant = 3.3;

// Whether the last audits fall short of the target by more than chance explains.
bool falls_short(const Outcomes& outcomes, size_t last, Setting setting, Goal goal,
                 double significant = kSignificant) {
  const SampleMean recall = outcomes.recall(setting, last);
  return recall.mean + significant * recall.error < goal.target;
}

}  // namespace

Kind Kind::of(Wanted wanted, size_t found, Selectivity selectivity) {
  Kind kind{.k = wanted.is_range() ? 0 : wanted.k};
  // A range search has found about half of its answers at the first decision.
  double size = wanted.is_range()
                    ? std::pow(kClassRatio, size_class(2.0 * static_cast<double>(found) + 1))
                    : static_cast<double>(wanted.k);
  if (selectivity.passed < selectivity.tested) {
    // A filter that keeps a share s acts like k / s.
    const int rarity = size_class(static_cast<double>(selectivity.tested) /
                                  static_cast<double>(selectivity.passed + 1));
    size *= std::max(1.5, std::pow(kClassRatio, rarity));
    kind.filter = 2 + 2 * rarity + static_cast<int>(selectivity.clumped);
    kind.filter_name = selectivity.name;
  } else if (selectivity.tested > 0) {
    kind.filter = 1;
  }
  kind.resembles = static_cast<size_t>(std::ceil(size));
  return kind;
}

Tuner::Tuner(ModelPtr model, const State& state)
    : model_(std::move(model)), calibration_(model_->calibration), allowance_(kMaxAllowance) {
  for (const auto& [key, learned] : state) static_cast<Learned&>(streams_[key]) = learned;
}

Tuner::State Tuner::state() const {
  const MutexLock lock(mutex_);
  State state;
  for (const auto& [key, stream] : streams_) {
    if (stream.queries > 0 || stream.audit_work > 0) state.emplace(key, stream);
  }
  return state;
}

size_t Tuner::bytes() const {
  const MutexLock lock(mutex_);
  size_t sum = calibration_.bytes();
  for (const auto& [key, stream] : streams_) {
    sum += sizeof(stream) + sizeof(RequiredThreshold) * stream.outcomes.required.capacity();
  }
  return sum;
}

bool Tuner::has_seen_queries() const {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(
      streams_, [](const auto& entry) { return entry.second.queries >= kChangingWindow; });
}

bool Tuner::may_trust(Kind kind) const {
  return kind.k > 0 && kind.filter <= 1 && calibration_.covers(kind.k);
}

Tuner::Stream& Tuner::stream_for(Kind kind) {
  const int k_class = static_cast<int>(std::lround(2 * std::log2(kind.resembles)));
  const StreamKey key{kind.filter_name, kind.filter, kind.k == 0, k_class};
  constexpr size_t kMaxStreams = 200;
  if (streams_.size() >= kMaxStreams && !streams_.contains(key))
    std::erase_if(streams_, [](const auto& entry) { return std::get<0>(entry.first) != 0; });
  const auto [at, is_new] = streams_.try_emplace(key);
  Stream& stream = at->second;
  if (stream.audits_wanted == 0) {
    stream.audits_wanted = kMinToLearn;
    stream.spread = calibration_.spread(kind.resembles);
  }
  if (is_new) {
    stream.trusting = may_trust(kind);
    if (stream.trusting) {
      stream.drift = Drift::from(calibration_.mean(kind.k));
      stream.needed_reach = calibration_.needed_reach;
      stream.far_audits = kMinFarAudits;
    }
  }
  return stream;
}

Setting Tuner::choose_setting(const Stream& stream, Kind kind, Goal goal) const {
  const auto calibrated = [&](Goal wanted) { return calibration_.setting(kind.resembles, wanted); };
  if (stream.trusting) return calibrated(goal);
  if (stream.outcomes.size() < kMinAudits) {
    // Nothing is known about these queries yet, so err far on the side of recall.
    constexpr float kCaution = 0.2F;
    Setting cautious = calibrated(scale_misses(goal, kCaution));
    if (!may_trust(kind)) cautious.threshold -= 2;
    return cautious;
  }
  Setting learned = stream.outcomes.solve(goal, kind.k, epoch_ > 0 ? kChangingMargin : kMargin,
                                          calibration_.estimate_share);
  if (may_trust(kind)) {
    // A run of easy queries must not leave a threshold that ruins the first hard ones after it.
    constexpr float kMaxRelief = 4;
    // Nor may audits that are too few to show the misses which the target allows.
    constexpr float kTellingMisses = 20;
    const bool telling =
        static_cast<float>(stream.outcomes.required.size()) * (1 - goal.target) >= kTellingMisses;
    const Setting laxest = calibrated(scale_misses(goal, telling ? kMaxRelief : 1));
    learned.threshold = std::min(learned.threshold, laxest.threshold);
    if (!telling) learned.epsilon = std::max(learned.epsilon, laxest.epsilon);
  }
  return learned;
}

Plan Tuner::plan_for(Stream& stream, Kind kind, Goal goal) {
  const std::tuple key{kind.k, kind.resembles, goal.target, goal.confidence};
  if (const auto known = stream.plans.find(key); known != stream.plans.end()) return known->second;
  constexpr size_t kMaxPlans = 256;
  if (stream.plans.size() == kMaxPlans) stream.plans.clear();
  const Setting setting = choose_setting(stream, kind, goal);
  const bool corrects = !stream.trusting && stream.yield_left > 0;
  return stream.plans[key] = {{calibration_.weights(kind.resembles), stream.dimension_scale},
                              setting,
                              calibration_.estimate_loss(kind.resembles, setting.epsilon),
                              corrects ? static_cast<float>(stream.missed / stream.yield_left) : 1,
                              stream.far_audits < kMinFarAudits
                                  ? GroundTruthRule::kFar
                                  : GroundTruthRule::reach_after(stream.needed_reach)};
}

Plan Tuner::plan(Kind kind, Goal goal) {
  const MutexLock lock(mutex_);
  return plan_for(stream_for(kind), kind, goal);
}

// With no allowance for learning anew, plain queries keep their old audits: such a stream is one
// mixture. One filter says too little about the next for that, so those streams turn cautious.
void Tuner::begin_again(Stream& stream, Kind kind) {
  stream.drift = {};
  stream.far_audits = 0;
  if (allowance_ < kWindow / 2.0 && may_trust(kind)) return;
  static_cast<Learned&>(stream) = {
      .trusting = false, .epoch = epoch_, .audit_work = stream.audit_work};
  stream.audits_wanted = kMinToLearn;
  stream.last_audit = 0;
  stream.pending.clear();
  stream.plans.clear();
}

void Tuner::set_epoch(size_t epoch) {
  const size_t earned = kAuditsPerEpoch * (epoch - std::min(epoch, epoch_)) * streams_.size();
  allowance_ = std::min(kMaxAllowance, allowance_ + static_cast<double>(earned));
  epoch_ = epoch;
}

// New audits take the place of the oldest. The setting stays as it is until they say otherwise.
void Tuner::follow_changes(Stream& stream, Age age) const {
  Watch& watch = stream.watch;
  size_t outdated = 0;
  if (stream.epoch != epoch_) {
    const size_t passed = epoch_ - std::min(epoch_, std::exchange(stream.epoch, epoch_));
    outdated = kAuditsPerEpoch * std::min(passed, kChangingWindow);
    watch = {.since = watch.now, .left = kWatched, .paid = outdated};
  } else if (watch.left > 0) {
    --watch.left;
    watch.owed += age.renewed > watch.since ? kChangingWindow / kWatched : 0;
    outdated = std::max(watch.owed, watch.paid) - watch.paid;
    watch.paid += outdated;
  }
  watch.now = age.now;
  if (outdated == 0) return;
  const size_t known = std::min(stream.outcomes.size(), kChangingWindow);
  stream.outcomes.keep_last(known - std::min(known, outdated));
  stream.audits = stream.outcomes.size() + stream.pending.size();
}

bool Tuner::observe(Kind kind, Goal goal, const Signature& signature, Age age, double work) {
  const MutexLock lock(mutex_);
  Stream& stream = stream_for(kind);
  follow_changes(stream, age);
  if (stream.drift.add(signature, stream.spread)) begin_again(stream, kind);
  ++stream.queries;
  if (epoch_ == 0 && !stream.trusting && stream.queries == Drift::kSettled && may_trust(kind) &&
      stream.drift.resembles(calibration_.mean(kind.k), stream.spread) &&
      !falls_short(stream.outcomes, kWindow, calibration_.setting(kind.k, goal), goal)) {
    stream.trusting = true;
    stream.drift = Drift::from(calibration_.mean(kind.k));
    stream.dimension_scale = 1;
    stream.plans.clear();
  }

  stream.savings += kAuditShare * work;
  if (stream.audit_work > 0) {
    allowance_ = std::min(kMaxAllowance, allowance_ + kAuditShare * work / stream.audit_work);
  }
  const size_t gap = stream.queries - stream.last_audit;
  const bool wants_more = epoch_ > 0 ? stream.audits < kChangingWindow
                                     : !stream.trusting && stream.audits < stream.audits_wanted;
  const bool learning = wants_more && allowance_ >= 1;
  constexpr size_t kEarlyShare = 3;  // At first the gap is a third of the queries so far.
  const bool early =
      stream.trusting && stream.audits < kMinAudits && kEarlyShare * gap >= stream.queries;
  const bool routine = gap >= kMinGap && stream.savings >= stream.audit_work;
  if (!learning && !early && !routine) return false;
  if (learning) allowance_ = std::max(0.0, allowance_ - 1);
  stream.savings = 0;
  stream.last_audit = stream.queries;
  ++stream.audits;
  return true;
}

void Tuner::learn(Kind kind, Goal goal, const Audit& audit) {
  constexpr double kNewWeight = 0.1;
  const MutexLock lock(mutex_);
  Stream& stream = stream_for(kind);
  stream.audit_work += (stream.audit_work == 0 ? 1 : kNewWeight) * (audit.work - stream.audit_work);
  stream.pending.push_back(audit);
  if (stream.pending.size() == kGroup) digest(stream, kind, goal);
}

void Tuner::digest(Stream& stream, Kind kind, Goal goal) {
  const Setting in_use = plan_for(stream, kind, goal).setting;
  const bool first = stream.outcomes.size() == 0;
  double log_ratio = 0;
  for (const Audit& audit : stream.pending) {
    constexpr double kFade = 0.997;
    stream.missed = kFade * stream.missed + audit.missed;
    stream.yield_left = kFade * stream.yield_left + audit.yield_left;
    constexpr float kSlowFade = 0.9995F;
    stream.needed_reach = std::max(kSlowFade * stream.needed_reach, audit.needed_reach);
    stream.far_audits = std::min(kMinFarAudits, stream.far_audits + 1);
    stream.outcomes.add(audit.trace.required);
    if (audit.trace.dimension > 0)
      log_ratio += std::log(audit.true_dimension / audit.trace.dimension) / kGroup;
  }
  stream.pending.clear();
  const size_t known = stream.outcomes.size();
  stream.outcomes.keep_last(
      std::min(kWindow, known * kWindowNeeds / (stream.outcomes.required.size() + 1)));
  stream.audits_wanted = audits_to_learn(stream.outcomes, in_use, goal);

  if (falls_short(stream.outcomes, kMinAudits, in_use, goal) && known > kMinAudits) {
    begin_again(stream, kind);
  } else if (stream.trusting) {
    // Once the audits know as much as the calibration, they are the better guide. After a change,
    // the calibration gets less benefit of the doubt.
    const double significant = epoch_ > 0 && known >= kMinAudits ? 0.7 : kSignificant;
    const size_t enough = epoch_ > 0 ? kMinToLearn : 2 * stream.audits_wanted;
    stream.trusting =
        known < enough && !falls_short(stream.outcomes, known, in_use, goal, significant);
    if (stream.trusting) return;
  } else if (first) {
    // The scale moves every score, so it is fitted once, on the first few audits.
    stream.dimension_scale *= static_cast<float>(std::exp(log_ratio));
  }
  stream.plans.clear();
}

}  // namespace faiss_aps::probe
