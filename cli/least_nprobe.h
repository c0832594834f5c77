#pragma once

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <cstddef>

namespace faiss_aps::cli {

/// The least nprobe from `least` up that is enough, or `most` if none below that is. It doubles
/// before it bisects, since a trial costs in proportion to its nprobe.
inline size_t least_nprobe(size_t least, size_t most, absl::FunctionRef<bool(size_t)> is_enough) {
  size_t high = std::min(least, most);
  for (; high < most && !is_enough(high); high = std::min(2 * high, most)) least = high + 1;
  while (least < high) {
    const size_t middle = (least + high) / 2;
    if (is_enough(middle)) {
      high = middle;
    } else {
      least = middle + 1;
    }
  }
  return high;
}

}  // namespace faiss_aps::cli
