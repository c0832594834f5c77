// Arrays of numbers are saved as they lie in memory.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

namespace faiss_aps {

static_assert(std::endian::native == std::endian::little, "saved files are little-endian");

template <class T>
std::span<const uint8_t> bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const uint8_t*>(values.data()), sizeof(T) * values.size()};
}

/// A part of a value at the end is ignored.
template <class T>
std::vector<T> from_bytes(std::span<const uint8_t> bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  std::copy_n(bytes.begin(), sizeof(T) * values.size(), reinterpret_cast<uint8_t*>(values.data()));
  return values;
}

}  // namespace faiss_aps
