#include "faiss_ext/probe/signature.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

namespace faiss_aps::probe {
namespace {

void add_times(Signature& sum, float times, const Signature& more) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += times * more[i];
}

}  // namespace

Signature signature_of(Scanner& scanner, const Results& results) {
  const Setup& setup = scanner.setup();
  const std::span<const Cell> cells = scanner.nearest(kSignatureLists);
  std::array<float, Results::kMinSize> found{};
  std::ranges::partial_sort_copy(results.held() | std::views::transform(&Neighbour::distance),
                                 found);
  const float unit = std::fmax(cells.back().distance2, std::numeric_limits<float>::min());
  // Between 0 and 1, so that no copy of a stored vector, or stray one, outweighs all the others.
  const auto relative = [unit](float length2) { return 1 / (1 + std::fmax(length2 / unit, 0.0F)); };
  const auto mean = [](std::span<const Cell> some, float Cell::* field) {
    float sum = 0;
    for (const Cell& cell : some) sum += cell.*field;
    return sum / static_cast<float>(std::max<size_t>(some.size(), 1));
  };
  const auto nearest = cells.first((cells.size() + 3) / 4);
  // The first distance is left out: a stored vector has drawn its own centroid towards it.
  return {std::log(std::fmin(unit, std::numeric_limits<float>::max())),
          relative(mean(nearest.subspan(1), &Cell::distance2)),
          relative(mean(nearest, &Cell::radius2)),
          relative(mean(cells, &Cell::radius2)),
          std::log(mean(cells, &Cell::size) / setup.mean_size),
          relative((found.back() - setup.origin) / setup.distance_unit),
          relative((found.front() - setup.origin) / setup.distance_unit)};
}

// Welford's update.
void Moments::add(const Signature& signature) {
  Signature away = signature;
  add_times(away, -1, mean);
  const float weight = 1 / static_cast<float>(++count);
  add_times(mean, weight, away);
  for (size_t i = 0; i < away.size(); ++i) add_times(scatter[i], (1 - weight) * away[i], away);
}

float Moments::covariance(const Signature& a, const Signature& b) const {
  constexpr float kMinVariance = 1e-6F;  // for a number that is the same in all
  Signature spread{};
  for (size_t i = 0; i < a.size(); ++i) add_times(spread, a[i], scatter[i]);
  return dot(spread, b) / static_cast<float>(std::max<size_t>(count, 1)) + kMinVariance * dot(a, b);
}

// Gram-Schmidt, with the covariance as the inner product.
Whitening::Whitening(const Moments& moments, size_t numbers) : mean(moments.mean) {
  for (size_t i = 0; i < numbers; ++i) {
    Signature axis{};
    axis[i] = 1;
    for (size_t j = 0; j < i; ++j) add_times(axis, -moments.covariance(axis, axes[j]), axes[j]);
    const float variance = moments.covariance(axis, axis);
    if (variance > 0) add_times(axes[i], 1 / std::sqrt(variance), axis);
  }
}

Signature Whitening::operator()(Signature signature) const {
  add_times(signature, -1, mean);
  Signature white;
  for (size_t i = 0; i < white.size(); ++i) white[i] = dot(axes[i], signature);
  return white;
}

Signature Whitening::weights(const Signature& direction) const {
  Signature sum{};
  for (size_t i = 0; i < sum.size(); ++i) add_times(sum, direction[i], axes[i]);
  return sum;
}

}  // namespace faiss_aps::probe
