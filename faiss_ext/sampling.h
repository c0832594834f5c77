#pragma once

#include <boost/unordered/unordered_flat_set.hpp>

#include <algorithm>
#include <cstddef>
#include <random>
#include <vector>

namespace faiss_aps {

/// Up to `count` different numbers below n, in random order, the same on every platform.
inline std::vector<size_t> draw_distinct(size_t n, size_t count) {
  std::mt19937_64 random;
  boost::unordered_flat_set<size_t> taken;
  std::vector<size_t> drawn;
  while (drawn.size() < std::min(n, count)) {
    const size_t next = random() % n;
    if (taken.insert(next).second) drawn.push_back(next);
  }
  return drawn;
}

}  // namespace faiss_aps
