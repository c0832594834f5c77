// Seeded synthetic data, for the demo and the tests.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cli/matrix.h"

namespace faiss_aps::cli {

/// Overlapping Gaussian blobs of unequal weight, on a 16-dimensional subspace, with a little noise.
class Mixture {
 public:
  static constexpr size_t kBlobs = 200;

  explicit Mixture(size_t d);

  /// Draws from the blobs in [first_blob, end_blob).
  Vectors draw(size_t n, uint64_t seed, size_t first_blob = 0, size_t end_blob = kBlobs) const;

 private:
  Vectors centres_;
  Vectors basis_;
  std::vector<double> weights_;
};

}  // namespace faiss_aps::cli
