// The search for the smallest nprobe that reaches a goal.
#pragma once

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <cstddef>

namespace faiss_aps::cli {

/// The smallest nprobe from `min` up that is enough, or `max` if none below that is. It doubles
/// before it bisects, since a trial costs in proportion to its nprobe.
inline size_t min_nprobe(size_t min, size_t max, absl::FunctionRef<bool(size_t)> is_enough) {
  size_t high = std::min(min, max);
  for (; high < max && !is_enough(high); high = std::min(2 * high, max)) min = high + 1;
  while (min < high) {
    const size_t middle = (min + high) / 2;
    if (is_enough(middle)) {
      high = middle;
    } else {
      min = middle + 1;
    }
  }
  return high;
}

}  // namespace faiss_aps::cli
