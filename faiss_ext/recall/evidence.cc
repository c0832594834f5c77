#include "faiss_ext/recall/evidence.h"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace faiss_aps::probe {
namespace {

// The promise has room for 0.01 below the target and 0.03 above. With this standard error and
// this many of them as a margin, the lower end is 2.4 errors away.
constexpr double kWantedError = 0.007;
constexpr double kMargin = 1;

// So many audits show a calibration that misses a third more than it should.
constexpr double kAuditsToAgree = 200;

// In standard errors: a difference that chance gives once in 100 times.
constexpr double kSignificant = 2.5;

double squared(double x) { return x * x; }

// How the traffic differs from the calibration's queries, in standard deviations of those.
struct Shift {
  double squared_size = 0;  // beyond what chance explains
  Signature weights{};      // that project a signature on its direction
  double odd_share = 0;     // of the traffic, if only a part of it has moved
};

Shift compare(const Moments& traffic, const Moments& calibration, size_t numbers) {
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
  if (growth > kSignificant * std::sqrt(2 * noise)) shift.odd_share = size2 / (size2 + growth);
  return shift;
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

void Evidence::add(const Audit& audit, const Signature& signature) {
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
  signatures.erase(signatures.begin(), signatures.end() - static_cast<ptrdiff_t>(outcomes.size()));
  thresholds.erase(thresholds.begin(), thresholds.end() - static_cast<ptrdiff_t>(outcomes.size()));
}

Verdict Evidence::weigh(const Calibration& calibration, Setting prior, double staleness, Kind asked,
                        Goal wanted) const {
  const bool measured = asked.is_plain() && calibration.covers(asked.k);
  if (!measured) prior.threshold -= kBand;  // That k / s stands for a filter is a rough guess.
  Verdict verdict{.setting = prior,
                  .odd_threshold = prior.threshold,
                  .prior_threshold = prior.threshold,
                  .known = static_cast<double>(outcomes.size()),
                  .needed = kAuditsToAgree};
  if (outcomes.size() < kMinAudits) return verdict;

  // Audits that come in bursts tell less than independent ones.
  const double burstiness = drift.is_settled() ? drift.burstiness : 1;
  const double margin = kMargin * std::sqrt(burstiness);
  Setting own = outcomes.solve(wanted, asked.k, margin, calibration.estimate_share);
  // Only audits that went well beyond that threshold count. Others were made for a lower target.
  const auto is_deep = [&, laxest = own.threshold + kBand](size_t i) {
    return thresholds[i] <= laxest || outcomes.beyond[i] == 0;
  };
  const auto deep = static_cast<size_t>(
      std::ranges::count_if(std::views::iota(size_t{0}, outcomes.size()), is_deep));
  const auto count = static_cast<double>(deep);
  if (deep >= kMinAudits && deep + kMinAudits < outcomes.size())
    own.threshold = outcomes.where(is_deep).solve_threshold(wanted, asked.k, margin, own.epsilon);
  // Queries that need only their first list say nothing of the threshold that others would need.
  if (measured && own.threshold >= kMaxThreshold) own = prior;

  // The calibration counts as so many audits: fewer as the index and the queries move away from it.
  // A whole turnover, or three standard deviations, mislead about as much as one audit does.
  const Moments& sample = calibration.signatures(asked.resembles);
  const Shift shift =
      sample.count == 0 || drift.reference.count == 0
          ? Shift()
          : compare(drift.reference, sample, measured ? Signature().size() : kRoutingNumbers);
  const SampleMean agreed = outcomes.recall(prior, outcomes.size());
  const bool refuted = agreed.mean + kSignificant * agreed.error < wanted.target;
  double worth = 0;
  if (measured && sample.count > 0 && !refuted) {
    worth = 1 / (1 / static_cast<double>(sample.count) + squared(staleness) +
                 shift.squared_size / squared(3));
  }
  const auto weight = static_cast<float>(worth / (worth + std::max(count, 1.0)));
  verdict.setting = {std::lerp(own.threshold, prior.threshold, weight),
                     std::lerp(own.epsilon, prior.epsilon, weight)};
  verdict.odd_threshold = verdict.setting.threshold;
  double needed = burstiness * audits_needed(outcomes, verdict.setting, asked, wanted) - worth;

  // A part that has moved, and the rest, must each come within 0.02 of the target by themselves.
  if (shift.odd_share > 0) {
    constexpr double kMinShare = 0.05;  // the far half of the smallest part that has a promise
    const double share = std::clamp(shift.odd_share, kMinShare, 1 - kMinShare);
    std::vector<float> places;
    for (const Signature& signature : signatures) places.push_back(dot(shift.weights, signature));
    std::vector<float> order = places;
    const auto cut =
        order.begin() + static_cast<ptrdiff_t>((1 - share) * static_cast<double>(order.size()));
    std::ranges::nth_element(order, cut);
    // A small part is diluted by the other, which uses up its slack. A large one is not.
    constexpr double kSlack = 0.02;
    const auto threshold_of = [&](bool odd) {
      const double its_share = odd ? share : 1 - share;
      const Outcomes part = outcomes.where([&](size_t i) { return (places[i] >= *cut) == odd; });
      return part.size() < kMinAudits / 2
                 ? kInfinity
                 : part.solve_threshold(
                       {wanted.target - static_cast<float>(2 * kSlack * its_share)}, asked.k,
                       margin * (1 - its_share), verdict.setting.epsilon);
    };
    verdict.setting.threshold = std::min(verdict.setting.threshold, threshold_of(false));
    // The parts overlap, so the odd threshold serves all that lie on its side of the calibration.
    verdict.odd_threshold = std::min(verdict.setting.threshold, threshold_of(true));
    verdict.weights = shift.weights;
    verdict.edge = dot(shift.weights, sample.mean);
    needed = std::max(needed, kMinAudits / std::min(share, 1 - share));
  }

  // The first tenth of the audits may have been too shallow to count.
  verdict.known = count;
  verdict.needed =
      std::clamp(needed, calibration.from_queries ? kMinAudits : kAuditsToAgree, 0.9 * kMaxAudits);
  return verdict;
}

}  // namespace faiss_aps::probe
