// Vectors kept in fewer bits: the difference from a centre, as a scale and small numbers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace faiss_aps::scan {

/// `width` is the bytes of one number: 1 for an integer, 2 for a half float.
inline size_t narrowed_bytes(size_t d, size_t width) { return sizeof(float) + d * width; }

void narrow_vector(const float* x, const float* centre, size_t d, size_t width, uint8_t* out);
void widen_vector(const uint8_t* narrowed, const float* centre, size_t d, size_t width, float* out);

}  // namespace faiss_aps::scan
