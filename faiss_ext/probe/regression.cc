#include "faiss_ext/probe/regression.h"

#include <algorithm>
#include <cmath>
#include <numeric>

extern "C" void dposv_(const char* triangle, const int* n, const int* columns, double* a,
                       const int* a_rows, double* b, const int* b_rows, int* failed,
                       size_t letters);

namespace faiss_aps::probe {
namespace {

using Vector = std::array<double, kFeatures>;
using Matrix = std::array<Vector, kFeatures>;

// The strength of the pull. It settles features that are constant or repeat others.
constexpr double kRidge = 0.05;

constexpr Vector prior() {
  Vector weights{};
  weights[kConstant] = -2;
  weights[kLogRank] = -2;
  weights[kLogSize] = 1;
  return weights;
}

struct Objective {
  double loss = 0;
  Vector gradient{};
  Matrix hessian{};  // the lower triangle
};

Objective evaluate(std::span<const Example> examples, const Vector& weights) {
  Objective sum;
  for (const Example& example : examples) {
    Vector x;
    std::ranges::copy(example.features, x.begin());
    const double logit = std::inner_product(x.begin(), x.end(), weights.begin(), 0.0);
    const double small = std::exp(-std::abs(logit));
    const double p = (logit > 0 ? 1 : small) / (1 + small);
    sum.loss +=
        example.weight * (std::max(logit, 0.0) + std::log(1 + small) - example.share * logit);
    for (size_t i = 0; i < kFeatures; ++i) {
      sum.gradient[i] += example.weight * (p - example.share) * x[i];
      const double curve = example.weight * p * (1 - p) * x[i];
      for (size_t j = 0; j <= i; ++j) sum.hessian[i][j] += curve * x[j];
    }
  }
  return sum;
}

Job evaluate(std::span<const Example> examples, const Vector& weights, Objective& sum,
             Budget& budget) {
  constexpr size_t kPerStep = 400;  // examples
  std::vector<Objective> parts((examples.size() + kPerStep - 1) / kPerStep);
  const auto add = [&](size_t part) {
    const auto rest = examples.subspan(part * kPerStep);
    parts[part] = evaluate(rest.first(std::min(kPerStep, rest.size())), weights);
  };
  co_await budget.for_each(parts.size(), add);
  sum = {};
  for (size_t i = 0; i < kFeatures; ++i) {
    const double away = weights[i] - prior()[i];
    sum.loss += kRidge * away * away / 2;
    sum.gradient[i] = kRidge * away;
    sum.hessian[i][i] = kRidge;
  }
  for (const Objective& part : parts) {
    sum.loss += part.loss;
    for (size_t i = 0; i < kFeatures; ++i) {
      sum.gradient[i] += part.gradient[i];
      for (size_t j = 0; j <= i; ++j) sum.hessian[i][j] += part.hessian[i][j];
    }
  }
}

// Solves a x = b by Cholesky's method. To LAPACK, our lower triangle is the upper.
Vector solve(Matrix a, Vector b) {
  const int n = kFeatures;
  const int one = 1;
  int failed = 0;
  dposv_("U", &n, &one, a[0].data(), &n, b.data(), &n, &failed, 1);
  return failed == 0 ? b : Vector{};
}

}  // namespace

Weights prior_weights() {
  Weights weights;
  std::ranges::copy(prior(), weights.begin());
  return weights;
}

Job fit_yield(std::span<const Example> examples, Weights& fitted, Budget& budget) {
  constexpr int kMaxSteps = 20;
  constexpr double kSettled = 1e-3;  // of the loss
  Vector weights = prior();
  Objective here;
  Objective there;
  co_await evaluate(examples, weights, here, budget);
  double length = 1;
  for (int step = 0; step < kMaxSteps; ++step) {
    const Vector newton = solve(here.hessian, here.gradient);
    const double gain =
        std::inner_product(newton.begin(), newton.end(), here.gradient.begin(), 0.0);
    if (gain < kSettled * here.loss) break;
    Vector next;
    for (size_t i = 0; i < kFeatures; ++i) next[i] = weights[i] - length * newton[i];
    co_await evaluate(examples, next, there, budget);
    if (there.loss < here.loss) {
      weights = next;
      here = there;
      length = 1;
    } else {
      length /= 4;
    }
  }
  std::ranges::copy(weights, fitted.begin());
}

}  // namespace faiss_aps::probe
