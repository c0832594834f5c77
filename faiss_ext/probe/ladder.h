#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

namespace faiss_aps::probe {

/// Mixes, in log k, the arrays that `of` gives for the rungs on either side of k. Beyond either end
/// of the ladder, which must not be empty, it gives that end's.
template <class Rung, class Of>
auto interpolate(const std::vector<Rung>& ladder, size_t k, Of of) {
  const auto above = std::ranges::lower_bound(ladder, k, {}, &Rung::k);
  if (above == ladder.end()) return of(ladder.back());
  auto mixed = of(*above);
  if (above->k == k || above == ladder.begin()) return mixed;
  const Rung& below = above[-1];
  const auto log_ratio = [&](size_t to) {
    return std::log(static_cast<float>(to) / static_cast<float>(below.k));
  };
  const float weight = log_ratio(k) / log_ratio(above->k);
  const auto lower = of(below);
  for (size_t i = 0; i < mixed.size(); ++i) mixed[i] = weight * mixed[i] + (1 - weight) * lower[i];
  return mixed;
}

}  // namespace faiss_aps::probe
