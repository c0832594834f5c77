#include "faiss_ext/recall/evidence.h"

#include <algorithm>
#include <cmath>

namespace faiss_aps::probe {
namespace {

// The promise has room for 0.01 below the target and 0.03 above. With this standard error and
// this many of them as a margin, the lower end is 2.4 errors away.
constexpr double kWantedError = 0.007;
constexpr double kMargin = 1;

// So many audits show a calibration that misses a third more than it should.
constexpr size_t kAuditsToAgree = 200;

// In standard errors: a difference that chance gives once in 100 times.
constexpr double kSignificant = 2.5;

double squared(double x) { return x * x; }

// How the traffic differs from the calibration's queries, in standard deviations of those.
struct Shift {
  double squared_size = 0;  // beyond what chance explains
  Signature weights{};      // that project a signature on its direction
  float origin = 0;         // the projection of the calibration's mean
  double odd_share = 0;     // of the traffic, if only a part of it has moved
};

Shift compare(const Moments& traffic, const Moments& calibration, size_t numbers) {
  if (traffic.count == 0 || calibration.count == 0) return {};
  constexpr double kChance = 14;  // the 95th percentile of chi-squared, for a signature's numbers
  const Whitening whitening(calibration, numbers);
  const Signature moved = whitening(traffic.mean);
  const double size2 = dot(moved, moved);
  const double noise =
      1 / static_cast<double>(traffic.count) + 1 / static_cast<double>(calibration.count);
  Shift shift{std::max(0.0, size2 - kChance * noise), whitening.weights(moved)};
  if (shift.squared_size == 0) return shift;
  // If a share p has moved by D, the mean moves by p D, and the variance grows by p (1 - p) D^2.
  const double growth = traffic.covariance(shift.weights, shift.weights) / size2 - 1;
  constexpr double kMinShare = 0.05;  // the far half of the smallest part that has a promise
  const double share = size2 / (size2 + growth);
  // What is left of the traffic beyond that is no part, but the tail of the queries that moved.
  if (growth > kSignificant * std::sqrt(2 * noise) && share < 1 - kMinShare / 2)
    shift.odd_share = std::clamp(share, kMinShare, 1 - kMinShare);
  shift.origin = dot(shift.weights, calibration.mean);
  return shift;
}

struct Demand {
  Goal goal;
  size_t k;
  double margin;
};

// Splits the audits along the shift, and makes the verdict meet the target for each part by itself.
void serve_both_parts(const Evidence& evidence, const Shift& shift, Demand demand,
                      Verdict& verdict) {
  const auto place = [&](size_t i) {
    return std::fmax(dot(shift.weights, evidence.signatures[i]), -kInfinity);
  };
  std::vector<float> places(evidence.signatures.size());
  for (size_t i = 0; i < places.size(); ++i) places[i] = place(i);
  const auto cut = places.end() -
                   static_cast<ptrdiff_t>(shift.odd_share * static_cast<double>(places.size())) - 1;
  std::ranges::nth_element(places, cut);

  const Setting whole = verdict.setting;
  const auto threshold_of = [&](bool odd) {
    const Outcomes part =
        evidence.outcomes.where([&](size_t i) { return (place(i) > *cut) == odd; });
    if (part.size() < Evidence::kMinAudits / 2) return whole.threshold;
    // A small part is up to a third diluted by the other, so it may miss that much less. A large
    // one may use some of the 0.02 that the promise allows a part.
    const double share = odd ? shift.odd_share : 1 - shift.odd_share;
    const double allowed = (1 - demand.goal.target) * std::min(1.0, 2.0 / 3 + share) + 0.02 * share;
    const float threshold = part.solve_threshold({static_cast<float>(1 - allowed)}, demand.k,
                                                 demand.margin * (1 - share), whole.epsilon);
    return std::clamp(threshold, whole.threshold - kAuditDepth, whole.threshold);
  };
  verdict.setting.threshold = threshold_of(false);
  verdict.odd_threshold = std::min(verdict.setting.threshold, threshold_of(true));
  verdict.weights = shift.weights;
  // The parts overlap, so a minority's threshold serves all on its side of the calibration's mean.
  verdict.edge = shift.odd_share < 0.5 ? shift.origin : *cut;
}

// How many audits bring the standard error to what the promise needs.
double audits_needed(const Outcomes& audits, Setting setting, Kind kind, Goal goal) {
  const double allowed = 1.0 - goal.target;
  const double measured =
      squared(audits.recall(setting, audits.size()).error) * static_cast<double>(audits.size());
  // A sample with few misses understates it. Neighbours that miss independently give the least.
  const double variance =
      std::max(measured, allowed * goal.target / static_cast<double>(kind.resembles));
  // From 0.99 up, the promise has room for only 0.005.
  const double error = std::clamp(allowed / 4, kWantedError / 3, kWantedError);
  constexpr double kConfidenceError = 0.012;
  return std::max(variance / squared(error),
                  goal.confidence * (1 - goal.confidence) / squared(kConfidenceError));
}

}  // namespace

float Audit::recall() const {
  Outcomes alone;
  alone.add(required, reach);
  return required.empty() ? 1 : std::max(0.0F, alone.recalls({reach.threshold, kSureEpsilon})[0]);
}

void Verdict::move(float thresholds) {
  setting.threshold += thresholds;
  odd_threshold += thresholds;
  prior_threshold += thresholds;
}

void Evidence::add(const Audit& audit, const Signature& signature, Kind asked, Goal wanted) {
  kind = asked;
  goal = wanted;
  targets.push_back(wanted.target);
  reserve_sparingly(signatures, 1);
  outcomes.add(audit.required, audit.reach);
  signatures.push_back(signature);
  thresholds.push_back(audit.threshold);
  keep_last(kMaxAudits);
  constexpr double kFade = 1 - 1.0 / kMaxAudits;
  missed = kFade * missed + 1 - outcomes.recall({audit.threshold, kSureEpsilon}, 1).mean;
  yield_left = kFade * yield_left + audit.yield_left;
}

void Evidence::keep_last(size_t audits) {
  outcomes.keep_last(audits);
  const auto dropped = static_cast<ptrdiff_t>(signatures.size() - outcomes.size());
  signatures.erase(signatures.begin(), signatures.begin() + dropped);
  thresholds.erase(thresholds.begin(), thresholds.begin() + dropped);
  targets.erase(targets.begin(), targets.begin() + dropped);
}

Verdict Evidence::weigh(const Calibration& calibration, Setting prior, double staleness, Kind asked,
                        Goal wanted) const {
  const bool measured = asked.is_plain() && calibration.covers(asked.k);
  if (!measured) prior.threshold -= kBand;  // That k / s stands for a filter is a rough guess.
  Verdict verdict{.setting = prior,
                  .odd_threshold = prior.threshold,
                  .prior_threshold = prior.threshold,
                  .known = outcomes.size(),
                  .needed = kAuditsToAgree};
  if (outcomes.size() < kMinAudits) return verdict;

  // Audits that come in bursts tell less than independent ones.
  const double burstiness = drift.is_settled() ? drift.burstiness : 1;
  const Demand demand{wanted, asked.k, kMargin * std::sqrt(burstiness)};
  Setting own = outcomes.solve(wanted, asked.k, demand.margin, calibration.estimate_share);
  // Only audits that went well beyond that count: not those of a far lower target, nor the first
  // few of queries that proved hard.
  const Outcomes deep = outcomes.where([&](size_t i) {
    return thresholds[i] <= own.threshold + kBand && 1 - targets[i] <= 2.5F * (1 - wanted.target);
  });
  verdict.known = deep.size();
  if (deep.size() < kMinAudits) {
    own.threshold = std::min(own.threshold, prior.threshold);
  } else if (deep.size() + kMinAudits < outcomes.size()) {
    own.threshold = deep.solve_threshold(wanted, asked.k, demand.margin, own.epsilon);
  }
  // Queries that need only their first list say nothing of the threshold that others would need.
  if (measured && own.threshold >= kMaxThreshold) own = prior;

  // The calibration counts as so many audits: fewer as the index and the queries move away from it.
  // Doubling the index, or three standard deviations, mislead about as much as one audit does.
  const Moments& sample = calibration.signatures(asked.resembles);
  const Shift shift =
      compare(drift.reference, sample, measured ? Signature().size() : kRoutingNumbers);
  const SampleMean agreed = outcomes.recall(prior, outcomes.size());
  double worth = 0;
  if (measured && sample.count > 0 && agreed.mean + kSignificant * agreed.error >= wanted.target) {
    worth = 1 / (1 / static_cast<double>(sample.count) + squared(staleness) +
                 shift.squared_size / squared(3));
  }
  const auto weight = static_cast<float>(worth / (worth + static_cast<double>(deep.size() + 1)));
  verdict.setting = {std::lerp(own.threshold, prior.threshold, weight),
                     std::lerp(own.epsilon, prior.epsilon, weight)};
  verdict.odd_threshold = verdict.setting.threshold;

  constexpr double kMaxNeeded = 0.9 * kMaxAudits;  // A tenth may have been too shallow to count.
  double needed =
      std::min(burstiness * audits_needed(outcomes, verdict.setting, asked, wanted), kMaxNeeded) -
      worth;
  if (shift.odd_share > 0) {
    serve_both_parts(*this, shift, demand, verdict);
    needed = std::max(needed, kMinAudits / std::min(shift.odd_share, 1 - shift.odd_share));
  }
  verdict.needed = static_cast<size_t>(std::clamp<double>(
      needed, calibration.from_queries ? kMinAudits : kAuditsToAgree, kMaxNeeded));
  return verdict;
}

}  // namespace faiss_aps::probe
