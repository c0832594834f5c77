#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace faiss_aps {

/// Puts the last value in place of value i. This is how all that is kept by list follows a drop.
template <class T>
void swap_erase(std::vector<T>& values, size_t i) {
  std::swap(values[i], values.back());
  values.pop_back();
}

}  // namespace faiss_aps
