// Exact distances between float vectors.
#pragma once

#include <cstddef>

namespace faiss_aps::scan {

float squared_distance(const float* a, const float* b, size_t d);
float dot(const float* a, const float* b, size_t d);

/// The name of the instruction set that the kernels run on.
const char* simd_target();

/// Asks for a range of memory ahead of its use.
inline void prefetch(const void* data, size_t bytes) {
  constexpr size_t kLine = 64;
  const char* start = static_cast<const char*>(data);
  for (size_t at = 0; at < bytes; at += kLine) __builtin_prefetch(start + at);
  __builtin_prefetch(start + bytes - 1);
}

}  // namespace faiss_aps::scan
