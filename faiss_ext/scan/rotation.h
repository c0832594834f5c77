// A fixed pseudo-random rotation, which spreads any vector evenly over its coordinates.
#pragma once

#include <cstddef>

#include "faiss_ext/scan/aligned.h"

namespace faiss_aps::scan {

/// Three or four rounds of sign flips and a Hadamard transform: O(d log d), the same on every CPU.
class Rotation {
 public:
  explicit Rotation(size_t d);

  /// The length of a rotated vector: a multiple of 16, and at least 64.
  size_t width() const { return width_; }

  /// Writes the rotation of x - weight * origin to `out`, which holds width() floats.
  void apply(const float* x, const float* origin, float weight, float* out) const;

 private:
  size_t d_;
  size_t width_;
  Aligned<float> factors_;  // random signs, with the scale of each transform
};

}  // namespace faiss_aps::scan
