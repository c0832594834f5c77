#include "faiss_ext/recall/code_loss.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "faiss_ext/probe/table_by_k.h"

namespace faiss_aps::probe {
namespace {

constexpr size_t kAims = CodeLoss::kAims.size();

// The calibration's own margin is lost in measuring what an aim gives, so it is taken again here.
// These are standard errors of safety on what the lists add to a query's spread.
constexpr double kListsMargin = 1.5;

// For each aim a value, then for each a value that it is sure to reach.
using Curve = std::array<float, 2 * kAims>;

// The mean over queries of value(recall).
template <class Value>
Curve curve(const CodeLoss& loss, size_t k, Value value) {
  return interpolate(loss.by_k, k, [&](const CodeLoss::Row& row) {
    const auto estimate = [&](size_t aim) {
      Mean mean;
      for (size_t hits = 0; hits < row.by_hits[aim].size(); ++hits) {
        mean.add(value(static_cast<double>(hits) / static_cast<double>(row.k)),
                 row.by_hits[aim][hits]);
      }
      return mean.estimate();
    };
    const double of_codes = estimate(kAims - 1).error;
    Curve values{};
    for (size_t aim = 0; aim < kAims; ++aim) {
      const auto [mean, error] = estimate(aim);
      const double of_lists = std::sqrt(std::max(0.0, error * error - of_codes * of_codes));
      values[aim] = static_cast<float>(mean);
      values[kAims + aim] =
          static_cast<float>(mean - std::hypot(of_codes, kListsMargin * of_lists));
    }
    return values;
  });
}

Curve recalls(const CodeLoss& loss, size_t k) {
  return curve(loss, k, [](double recall) { return recall; });
}

Curve shares(const CodeLoss& loss, size_t k, float target) {
  return curve(loss, k, [target](double recall) { return recall + 1e-6 >= target ? 1.0 : 0.0; });
}

// Where the curve is first sure to pass `wanted`. It starts at the origin.
float crossing(const Curve& curve, float wanted) {
  const auto values = std::span(curve).last<kAims>();
  float aim = 0;
  float value = 0;
  for (size_t i = 0; i < kAims; value = values[i], aim = CodeLoss::kAims[i], ++i) {
    if (values[i] >= wanted && values[i] > value)
      return std::lerp(aim, CodeLoss::kAims[i], (wanted - value) / (values[i] - value));
  }
  return 1;
}

}  // namespace

SampleMean CodeLoss::ceiling(size_t k) const {
  // Imputing half of the answers moves a ceiling by about 0.01, either way.
  constexpr float kImputationError = 0.02F;
  const Curve values = recalls(*this, k);
  const float mean = values[kAims.size() - 1];
  return {mean, std::hypot(mean - values.back(), kImputationError * imputed)};
}

double CodeLoss::share_reaching(size_t k, float target) const {
  return shares(*this, k, target)[kAims.size() - 1];
}

float CodeLoss::aim_for(size_t k, Goal goal) const {
  constexpr float kMinAim = 0.01F;
  float aim = crossing(recalls(*this, k), goal.target);
  if (goal.confidence > 0)
    aim = std::max(aim, crossing(shares(*this, k, goal.target), goal.confidence));
  // More lists no longer help once they could add less than a twentieth of what the codes lose.
  const auto lost = static_cast<float>(1 - ceiling(k).mean);
  return std::clamp(aim, kMinAim, 1 - std::clamp(lost / 20, 0.001F, 0.008F));
}

float CodeLoss::recall_at(size_t k, float aim) const {
  const Curve values = recalls(*this, k);
  const size_t i =
      std::min<size_t>(std::ranges::lower_bound(kAims, aim) - kAims.begin(), kAims.size() - 1);
  const float from = i > 0 ? kAims[i - 1] : 0;
  return std::lerp(i > 0 ? values[i - 1] : 0, values[i], (aim - from) / (kAims[i] - from));
}

}  // namespace faiss_aps::probe
