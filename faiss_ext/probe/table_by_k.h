#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

namespace faiss_aps::probe {

/// Mixes, in log k, the arrays that `of` gives for the rows on either side of k. Beyond either end
/// of the table, which must not be empty, it gives that end's.
template <class Row, class Of>
auto interpolate(const std::vector<Row>& by_k, size_t k, Of of) {
  const auto above = std::ranges::lower_bound(by_k, k, {}, &Row::k);
  if (above == by_k.end()) return of(by_k.back());
  auto mixed = of(*above);
  if (above->k == k || above == by_k.begin()) return mixed;
  const Row& below = above[-1];
  const auto log_ratio = [&](size_t to) {
    return std::log(static_cast<float>(to) / static_cast<float>(below.k));
  };
  const float weight = log_ratio(k) / log_ratio(above->k);
  const auto lower = of(below);
  for (size_t i = 0; i < mixed.size(); ++i) mixed[i] = weight * mixed[i] + (1 - weight) * lower[i];
  return mixed;
}

}  // namespace faiss_aps::probe
