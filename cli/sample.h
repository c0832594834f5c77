// A repeatable random sample of row numbers.
#pragma once

#include <cstddef>
#include <random>
#include <vector>

namespace faiss_aps::cli {

/// Up to `max_count` of the numbers below `count`, in rising order and the same in each run.
inline std::vector<size_t> sample_numbers(size_t count, size_t max_count) {
  std::mt19937_64 random;
  std::vector<size_t> chosen;
  for (size_t number = 0; number < count && chosen.size() < max_count; ++number) {
    if (random() % (count - number) < max_count - chosen.size()) chosen.push_back(number);
  }
  return chosen;
}

}  // namespace faiss_aps::cli
