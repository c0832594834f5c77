#pragma once

#include <cstddef>
#include <random>
#include <vector>

namespace faiss_aps::cli {

/// Up to `most` of the numbers below `count`, in rising order and the same in each run.
inline std::vector<size_t> sample_numbers(size_t count, size_t most) {
  std::mt19937_64 random;
  std::vector<size_t> chosen;
  for (size_t number = 0; number < count && chosen.size() < most; ++number) {
    if (random() % (count - number) < most - chosen.size()) chosen.push_back(number);
  }
  return chosen;
}

}  // namespace faiss_aps::cli
