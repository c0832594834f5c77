#include "faiss_ext/recall/evidence.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace faiss_aps::probe {
namespace {

// The promise has room for 0.01 below the target and 0.03 above. With this standard error and
// this many of them as a margin, the lower end is 2.4 errors away.
constexpr double kWantedError = 0.007;
constexpr double kMargin = 1;

// The promise lets a part of the traffic fall this far below the target.
constexpr double kPartSlack = 0.02;

// So many audits show a calibration that misses a third more than it should.
constexpr size_t kAuditsToAgree = 200;

// In standard errors: a difference that chance gives once in 100 times.
constexpr double kSignificant = 2.5;

// So many queries show, nine times in ten, a tenth of the traffic that is two standard deviations
// from the rest.
constexpr size_t kQueriesToShowPart = 600;

double squared(double x) { return x * x; }

// How the traffic differs from the calibration's queries, in standard deviations of those.
struct Shift {
  double squared_size = 0;   // beyond what chance explains
  Signature weights{};       // that project a signature on its direction
  float origin = 0;          // the projection of the calibration's mean
  double odd_share = 0;      // of the traffic, if only a part of it has moved
  double distance = 0;       // that this part has moved
  bool is_in_doubt = false;  // whether more queries may well show such a part
};

Shift compare(const Moments& traffic, const Moments& calibration, size_t numbers) {
  if (traffic.count == 0 || calibration.count == 0) return {};
  // Percentiles of chi-squared, for a signature's numbers: about the 80th, 95th and 99th.
  constexpr double kDoubt = 10;
  constexpr double kChance = 14;
  constexpr double kProof = 20;
  const Whitening whitening(calibration, numbers);
  const Signature moved = whitening(traffic.mean);
  const double size2 = dot(moved, moved);
  if (!(size2 > 0)) return {};
  const double noise =
      1 / static_cast<double>(traffic.count) + 1 / static_cast<double>(calibration.count);
  Shift shift{std::max(0.0, size2 - kChance * noise), whitening.weights(moved)};
  for (float& weight : shift.weights) weight /= static_cast<float>(std::sqrt(size2));
  shift.origin = dot(shift.weights, calibration.mean);
  // If a share p has moved by D, the mean moves by p D, and the variance grows by p (1 - p) D^2.
  // Both are signs of it, so they are tested together.
  const double growth = std::max(traffic.covariance(shift.weights, shift.weights) - 1.0, 0.0);
  const double widening = squared(growth) / (2 * noise);
  const double signs = size2 / noise + widening;
  constexpr double kMinShare = 0.05;  // the far half of the smallest part that has a promise
  const double share = size2 / (size2 + growth);
  const double odd_share = std::clamp(share, kMinShare, 1 - kMinShare);
  const double distance = std::sqrt(size2) / odd_share;
  // What is left of the traffic beyond that share is no part, but the tail of the queries that
  // moved. And parts within a standard deviation are one sort, spread a little wider.
  if (signs > kProof && size2 > kDoubt * noise && widening > 1 && share < 1 - kMinShare / 2 &&
      distance > 1) {
    shift.odd_share = odd_share;
    shift.distance = distance;
  } else {
    constexpr double kFaint = 0.09;  // the squared shift of a tenth at three standard deviations
    shift.is_in_doubt =
        signs > kDoubt && shift.squared_size < kFaint && traffic.count < kQueriesToShowPart;
  }
  return shift;
}

struct Demand {
  Goal goal;
  size_t k;
  double margin;
};

// The queries that have moved, or the others. A signature gives only the chance of being one.
struct Part {
  double share;
  double allowed;               // misses
  std::vector<double> chances;  // for each audit

  SampleMean mean(std::span<const float> values) const {
    const double total = std::reduce(chances.begin(), chances.end(), 1e-9);  // All may be 0.
    const double mean =
        std::inner_product(chances.begin(), chances.end(), values.begin(), 0.0) / total;
    double squares = 0;
    for (size_t i = 0; i < values.size(); ++i) squares += squared(chances[i] * (values[i] - mean));
    return {mean, std::sqrt(squares) / total};
  }

  // How many audits of the part alone would tell as much.
  double worth() const {
    return purity() > 0 ? std::reduce(chances.begin(), chances.end()) / purity() : 0;
  }

  // The share of such a mean that is truly of the part's queries.
  double purity() const { return mean(std::vector<float>(chances.begin(), chances.end())).mean; }

  // How far it is above its due. A smaller part has a wider margin, since it costs less to serve.
  double surplus(std::span<const float> recalls, double margin) const {
    const auto [recall, error] = mean(recalls);
    return recall - 2 * (1 - share) * margin * error - (1 - allowed);
  }
};

// The laxest threshold from `strictest` to `laxest` that is enough, or else the strictest.
float laxest_that(absl::FunctionRef<bool(float)> is_enough, float strictest, float laxest) {
  if (is_enough(laxest)) return laxest;
  constexpr float kPrecision = 0.03F;  // about a hundredth of the work
  while (laxest - strictest > kPrecision) {
    const float middle = std::midpoint(strictest, laxest);
    (is_enough(middle) ? strictest : laxest) = middle;
  }
  return strictest;
}

// Takes the traffic as two overlapping parts along the shift, and makes the verdict keep the
// promise to each. Returns how many audits of the harder part alone would tell as much as these.
double serve_both_parts(const Evidence& evidence, const Shift& shift, Demand demand,
                        Verdict& verdict) {
  const double allowed = 1 - demand.goal.target + kPartSlack;
  Part moved{.share = shift.odd_share, .allowed = allowed};
  Part stayed{.share = 1 - shift.odd_share, .allowed = allowed};
  for (const Signature& signature : evidence.signatures) {
    const double place = std::fmax(dot(shift.weights, signature) - shift.origin, -kInfinity);
    // Bayes' rule, for two normal distributions of variance 1.
    const double odds =
        stayed.share / moved.share * std::exp(shift.distance * (shift.distance / 2 - place));
    moved.chances.push_back(1 / (1 + odds));
    stayed.chances.push_back(1 - moved.chances.back());
  }
  // The model was fitted to queries like those that stayed. So the misses of all that look moved
  // are laid on those that truly are: the more so the fewer they are, and from two standard
  // deviations apart in full.
  const double distinct = std::min(shift.distance - 1, 1.0);
  moved.allowed *= std::lerp(1.0, moved.purity(), distinct * stayed.share);

  const Setting whole = verdict.setting;
  const std::vector<float> undivided = evidence.outcomes.recalls(whole);
  const bool moved_is_harder =
      moved.surplus(undivided, demand.margin) < stayed.surplus(undivided, demand.margin);
  const Part& hard = moved_is_harder ? moved : stayed;
  const Part& easy = moved_is_harder ? stayed : moved;
  if (hard.surplus(undivided, demand.margin) >= 0) return hard.worth();

  // The hard part's side reaches three standard deviations from its mean: at least half way to the
  // other's mean, and no farther than that mean.
  const float sign = moved_is_harder ? 1 : -1;
  const double reach = std::clamp(3.0, shift.distance / 2, shift.distance);
  std::ranges::transform(shift.weights, verdict.weights.begin(), [&](float w) { return sign * w; });
  verdict.edge =
      sign * shift.origin + static_cast<float>((moved_is_harder ? shift.distance : 0) - reach);

  std::vector<float> recalls = undivided;
  const auto set_side = [&](bool odd, float threshold) -> std::span<const float> {
    (odd ? verdict.odd_threshold : verdict.setting.threshold) = threshold;
    const std::vector<float> there = evidence.outcomes.recalls({threshold, whole.epsilon});
    for (size_t i = 0; i < there.size(); ++i) {
      if (verdict.is_odd(evidence.signatures[i]) == odd) recalls[i] = there[i];
    }
    return recalls;
  };
  // It may cost four times the work, or up to sixteen if few other queries go with the hard ones.
  const float strictest =
      whole.threshold - kAuditDepth * static_cast<float>(std::max(1.0, 2 * hard.purity()));
  const auto serve_hard = [&] {
    const auto is_enough = [&](float threshold) {
      return hard.surplus(set_side(true, threshold), demand.margin) >= 0;
    };
    set_side(true, laxest_that(is_enough, strictest, verdict.odd_threshold));
  };
  serve_hard();
  // The other side gives back what that adds to the mean. It too holds some hard queries, which the
  // audits of a small part hardly show. And the mean says nothing of a confidence.
  const double before = std::reduce(undivided.begin(), undivided.end(), 0.0);
  const auto is_enough = [&](float threshold) {
    return easy.surplus(set_side(false, threshold), demand.margin) >= 0 &&
           std::reduce(recalls.begin(), recalls.end(), 0.0) >= before;
  };
  const float laxest =
      whole.threshold + (demand.goal.confidence > 0 ? 0 : kBand * static_cast<float>(hard.share));
  set_side(false, laxest_that(is_enough, verdict.odd_threshold, laxest));
  serve_hard();
  return hard.worth();
}

// Of a query's recall. Neighbours that miss independently give the least.
double least_variance(Kind kind, Goal goal) {
  return (1.0 - goal.target) * goal.target / static_cast<double>(kind.resembles);
}

// How many audits bring the standard error to what the promise needs.
double audits_needed(const Outcomes& audits, Setting setting, Kind kind, Goal goal) {
  const double allowed = 1.0 - goal.target;
  const double measured =
      squared(audits.recall(setting, audits.size()).error) * static_cast<double>(audits.size());
  // A sample with few misses understates it.
  const double variance = std::max(measured, least_variance(kind, goal));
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
  // It says nothing of a mixture.
  const Moments& sample = calibration.signatures(asked.resembles);
  const Shift shift =
      compare(drift.reference, sample, measured ? Signature().size() : kRoutingNumbers);
  const SampleMean agreed = outcomes.recall(prior, outcomes.size());
  double worth = 0;
  if (measured && sample.count > 0 && shift.odd_share == 0 &&
      agreed.mean + kSignificant * agreed.error >= wanted.target) {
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
    // By the least variance: a part that has been lucky so far must not end its own audits.
    const double wanted_of_part = least_variance(asked, wanted) / squared(kPartSlack);
    const double of_part = std::max(serve_both_parts(*this, shift, demand, verdict), 1.0);
    needed = std::max(needed, static_cast<double>(outcomes.size()) * wanted_of_part / of_part);
    needed = std::max(needed, kMinAudits / std::min(shift.odd_share, 1 - shift.odd_share));
  }
  if (shift.is_in_doubt && measured && !calibration.from_queries)
    needed = std::max<double>(needed, kQueriesToShowPart);
  verdict.needed = static_cast<size_t>(std::clamp<double>(
      needed, calibration.from_queries ? kMinAudits : kAuditsToAgree, kMaxNeeded));
  return verdict;
}

}  // namespace faiss_aps::probe
