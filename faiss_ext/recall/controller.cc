#include "faiss_ext/recall/controller.h"

#include <algorithm>
#include <cmath>

#include "faiss_ext/format_text.h"

namespace faiss_aps::probe {
namespace {

// Routine audits then take about 1.5% of the work. It is prime, so that no pattern escapes them.
constexpr size_t kAuditGap = 251;

// Weighing the evidence takes as long as a query, so it waits for this many audits or queries.
constexpr size_t kAuditsPerPlan = 16;
constexpr size_t kQueriesPerPlan = 128;

// No audit takes more than so many times the mean work. Routing costs as much as a few lists.
constexpr double kMaxAuditWork = 6;
constexpr double kListsOfOverhead = 3;

// Audits last until this share of the index has been written.
constexpr double kLifetime = 0.5;

// Bounds each cache, against callers who name ever new targets.
constexpr size_t kMaxPlans = 64;

// Whether the latest audits miss more than chance explains. Each audit repeats the test, so it asks
// for one chance in 2,000.
bool falls_short(const Outcomes& audits, Setting setting, Goal goal) {
  return std::ranges::any_of(std::array{kAuditsPerPlan, 4 * kAuditsPerPlan}, [&](size_t last) {
    const SampleMean recall = audits.recall(setting, last);
    return recall.mean + 3.3 * recall.error < goal.target;
  });
}

AuditedRecall summarise(const Evidence& evidence, const Plan& plan) {
  const float epsilon = plan.setting_for({}).epsilon;
  std::vector<float> recalls =
      evidence.outcomes.recalls({plan.verdict.setting.threshold - plan.caution, epsilon});
  const std::vector<float> odd =
      evidence.outcomes.recalls({plan.verdict.odd_threshold - plan.caution, epsilon});
  Mean sum;
  for (size_t i = 0; i < recalls.size(); ++i) {
    if (plan.verdict.is_odd(evidence.signatures[i])) recalls[i] = odd[i];
    sum.add(recalls[i]);
  }
  std::ranges::sort(recalls);
  const size_t n = recalls.size();
  const auto [mean, error] = sum.estimate();
  // As if there had been one more query, far from the mean: a few perfect audits prove little.
  const double reach = 1.96 * std::hypot(error, 0.5 / static_cast<double>(n));
  const auto share = [](double x) { return static_cast<float>(std::clamp(x, 0.0, 1.0)); };
  return {n,
          share(mean),
          share(mean - reach),
          share(mean + reach),
          share(recalls[n / 10]),
          share(recalls[n / 2])};
}

}  // namespace

Setting Plan::setting_for(const Signature& signature) const {
  const float epsilon = verdict.setting.epsilon;
  return {verdict.threshold_for(signature) - caution,
          std::lerp(epsilon, std::max(epsilon, kGroundTruthEpsilon),
                    std::min(caution / kAuditDepth, 1.0F))};
}

Controller::Controller(ModelPtr model, const Learned& learned)
    : model_(std::move(model)), staleness_(learned.staleness) {
  for (const Evidence& evidence : learned.streams) {
    Stream& stream = streams_[key_of(evidence.kind)] = {evidence};
    stream.used = evidence.outcomes.size();  // Until a search, report() takes the best known.
    stream.latest = {evidence.kind, evidence.goal};
  }
}

Controller::Learned Controller::learned() const {
  const MutexLock lock(mutex_);
  Learned learned{staleness_};
  for (const auto& [key, stream] : streams_) {
    if (stream.outcomes.size() > 0) learned.streams.push_back(stream);
  }
  return learned;
}

size_t Controller::bytes() const {
  const MutexLock lock(mutex_);
  size_t sum = model_->calibration.bytes();
  for (const auto& [key, stream] : streams_)
    sum +=
        sizeof(stream) + stream.outcomes.bytes() + sizeof(Signature) * stream.signatures.capacity();
  return sum;
}

void Controller::note_change(double share) {
  const MutexLock lock(mutex_);
  staleness_ += share;
  for (auto& [key, stream] : streams_) stream.change += share;
  has_learned_ = true;
}

Controller::Key Controller::key_of(Kind kind) {
  return {kind.label, kind.filter_name, kind.filter, kind.k == 0,
          static_cast<int>(std::lround(2 * std::log2(kind.resembles)))};
}

Controller::State Controller::state_of(const Stream& stream, const Verdict& verdict) {
  if (verdict.known < verdict.needed || !stream.drift.is_settled()) return State::learning;
  return stream.unchecked > 0 ? State::checking : State::confirmed;
}

Controller::Stream& Controller::stream_for(Kind kind) {
  const Key key = key_of(kind);
  if (const auto known = streams_.find(key); known != streams_.end()) return known->second;
  Stream& stream = streams_[key] = {{.kind = kind}};
  stream.used = ++clock_;
  forget_least_used(streams_);
  return stream;
}

Setting Controller::calibrated(size_t k, Goal goal) {
  if (calibrated_.size() == kMaxPlans) calibrated_.clear();
  const auto [known, is_new] = calibrated_.try_emplace({k, goal});
  if (is_new) known->second = model_->calibration.setting(k, goal);
  return known->second;
}

Verdict Controller::weigh(const Evidence& evidence, Kind kind, Goal goal) {
  return evidence.weigh(model_->calibration, calibrated(kind.resembles, goal), staleness_, kind,
                        goal);
}

// Caution grows as the evidence gets thinner or older.
Plan Controller::plan_from(const Stream& stream, Kind kind, Goal goal) {
  Plan plan{.verdict = weigh(stream, kind, goal)};
  double lacking = stream.drift.is_settled() ? 1 - static_cast<double>(plan.verdict.known) /
                                                       static_cast<double>(plan.verdict.needed)
                                             : 1;
  double change = stream.change;
  if (model_->calibration.from_queries && kind.is_plain() && kind.label == 0 &&
      plan.verdict.known < Evidence::kMinAudits) {
    lacking = 0;
    change = staleness_;
  }
  // A turnover is taken to double the misses.
  const double caution =
      kAuditDepth * std::pow(std::max(lacking, 0.0), 2) + kBand * change / kTurnover;
  plan.caution = std::min(static_cast<float>(caution), kAuditDepth);
  return plan;
}

// A kind with no evidence borrows from a nearby k.
Plan Controller::frozen_plan(const Stream& stream, Kind kind, Goal goal) {
  Plan best = plan_from(stream, kind, goal);
  const float prior = best.verdict.prior_threshold;
  for (const auto& [key, other] : streams_) {
    Kind near = kind;
    near.resembles = other.kind.resembles;
    if (&other == &stream || key != key_of(near) || best.verdict.known >= Evidence::kMinAudits)
      continue;
    // What audits add to the calibration's threshold was seen to move by up to this much with ln k.
    constexpr float kPerLogK = 0.65F;
    Plan carried = plan_from(other, other.kind, goal);
    carried.caution +=
        kPerLogK *
        std::abs(std::log(static_cast<float>(near.resembles) / static_cast<float>(kind.resembles)));
    if (carried.caution >= best.caution) continue;
    carried.verdict.move(prior - carried.verdict.prior_threshold);
    best = carried;
  }
  return best;
}

const Plan& Controller::plan_for(Stream& stream, Kind kind, Goal goal, Mode mode) {
  if (mode == Mode::frozen && std::exchange(has_learned_, false)) {
    for (auto& [key, other] : streams_) other.plans.clear();
  }
  const std::tuple key{kind.k, kind.resembles, goal.target, goal.confidence, mode};
  if (const auto known = stream.plans.find(key); known != stream.plans.end()) return known->second;
  if (stream.plans.size() == kMaxPlans) stream.plans.clear();

  const Calibration& calibration = model_->calibration;
  Plan plan = mode == Mode::frozen ? frozen_plan(stream, kind, goal)
                                   : Plan{.verdict = weigh(stream, kind, goal)};
  if (mode == Mode::learning) {
    stream.needed = plan.verdict.needed;
    plan.audit = state_of(stream, plan.verdict) != State::confirmed;
    if (plan.audit) plan.caution = kAuditDepth;
  }
  // With no evidence on the present queries, neither easy ones of the past nor a calibration that
  // meets its target in the first list may lessen the caution.
  const bool blind = plan.verdict.known < Evidence::kMinAudits || !stream.drift.is_settled() ||
                     (plan.audit && stream.unchecked > 0);
  if (blind && plan.caution >= kAuditDepth) {
    const Goal strict{std::min(1 - (1 - goal.target) / 6, 0.995F)};
    const float threshold = std::min(plan.verdict.prior_threshold - kAuditDepth,
                                     calibrated(kind.resembles, strict).threshold);
    plan.caution = std::max(plan.caution, plan.verdict.setting.threshold - threshold);
  }
  plan.weights = calibration.weights(kind.resembles);
  const float epsilon = plan.setting_for({}).epsilon;
  plan.estimate_loss =
      stream.outcomes.size() == 0
          ? calibration.estimate_loss(kind.resembles, epsilon)
          : static_cast<float>(1 - stream.outcomes.recall({kMinThreshold, epsilon}, SIZE_MAX).mean);
  // As if a few audits had missed just what the model expected.
  plan.yield_scale = static_cast<float>((stream.missed + 0.5) / (stream.yield_left + 0.5));
  return stream.plans[key] = plan;
}

Plan Controller::plan(Kind kind, Goal goal, Mode mode) {
  const MutexLock lock(mutex_);
  if (mode == Mode::calibrated) return plan_for(stored_, kind, goal, mode);
  Stream& stream = stream_for(kind);
  if (mode != Mode::auditing) {
    stream.used = ++clock_;
    stream.latest = {kind, goal};
  }
  if (mode == Mode::frozen) return plan_for(stream, kind, goal, mode);

  // Writes outdate the oldest audits, and new ones take their place.
  const double kept = static_cast<double>(std::min(stream.needed, stream.outcomes.size()));
  if (const double outdated = kept * stream.change / kLifetime;
      outdated >= kAuditsPerPlan / 2.0 || kept == 0) {
    if (kept > 0) stream.plans.clear();
    stream.keep_last(static_cast<size_t>(std::max(0.0, kept - outdated)));
    stream.change = 0;
  }
  Plan plan = plan_for(stream, kind, goal, Mode::learning);
  const bool due = mode == Mode::auditing || ++stream.queries % kAuditGap == 0;
  const bool routine = due && !plan.audit;
  if (mode == Mode::auditing) plan.audit = false;  // Its query may be of the traffic that has gone.
  plan.deferred = routine && mode == Mode::deferring;
  if (routine && !plan.deferred) {
    plan.audit = true;
    plan.caution = kAuditDepth;
  }
  // The bound is looser while the mean is rough, and the threshold may be far too lax.
  if (const size_t seen = std::min(stream.audits, stream.outcomes.size());
      seen >= Evidence::kMinAudits / 4) {
    const double most = seen < Evidence::kMinAudits ? 1.5 * kMaxAuditWork : kMaxAuditWork;
    plan.max_lists = static_cast<size_t>(most * (stream.lists + kListsOfOverhead));
  }
  return plan;
}

void Controller::observe(Kind kind, Goal goal, const Signature& signature,
                         const std::optional<Audit>& audit) {
  const MutexLock lock(mutex_);
  has_learned_ = true;
  Stream& stream = stream_for(kind);
  bool changed = stream.drift.add(signature);
  if (const size_t seen = stream.drift.reference.count;
      seen % kQueriesPerPlan == 0 && seen < Drift::kReference)
    stream.plans.clear();
  if (audit && !audit->required.empty()) {
    const Verdict verdict = plan_for(stream, kind, goal, Mode::learning).verdict;
    stream.add(*audit, signature, kind, goal);
    stream.unchecked -= std::min<size_t>(stream.unchecked, 1);
    if (++stream.audits % kAuditsPerPlan == 0) stream.plans.clear();
    stream.lists += (static_cast<double>(audit->lists) - stream.lists) /
                    static_cast<double>(std::min({stream.audits, stream.outcomes.size(), kChecks}));
    if (verdict.known >= verdict.needed &&
        falls_short(stream.outcomes, {verdict.odd_threshold, verdict.setting.epsilon}, goal)) {
      changed = true;
      stream.drift = {};
    }
  }
  if (!changed) return;
  stream.keep_last(0);
  stream.missed = stream.yield_left = 0;
  stream.plans.clear();
}

void Controller::report(std::optional<uint32_t> label, Mode mode, Statistics& out) {
  const MutexLock lock(mutex_);
  out.state = "cautious: no query has been audited";
  Stream* latest = nullptr;
  for (auto& [key, stream] : streams_) {
    if (stream.kind.label == label.value_or(stream.kind.label) &&
        stream.used > (latest != nullptr ? latest->used : 0))
      latest = &stream;
  }
  if (latest == nullptr) return;
  const auto [kind, goal] = latest->latest;
  const Plan& plan = plan_for(*latest, kind, goal, mode);
  const size_t audits = latest->outcomes.size();
  if (audits > 0) out.audited = summarise(*latest, plan);
  out.confirmed = plan.caution < kBand / 3;  // Without learning, each write adds a little.
  if (out.confirmed) {
    out.state = format_text("confirmed by %d audits", audits);
  } else if (mode == Mode::frozen) {
    out.state =
        format_text("cautious: learning is off, and %d audits are too few or too old", audits);
  } else if (state_of(*latest, plan.verdict) == State::checking) {
    out.state = format_text("cautious: checking %d earlier audits on %d more queries", audits,
                            latest->unchecked);
  } else {
    out.state =
        format_text("cautious: %d audits made, of about %d needed", audits, plan.verdict.needed);
  }
}

}  // namespace faiss_aps::probe
