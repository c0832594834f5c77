// Exact neighbours among vectors that arrive in blocks, found without any code of the index.
#pragma once

#include <faiss/MetricType.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cli/matrix.h"

namespace faiss_aps::cli {

/// The squared distance, or the negated score, in double precision.
double exact_distance(faiss::MetricType metric, const float* a, const float* b, size_t d);

/// Whether `distance` is below `edge`, or ties with it.
bool is_as_near(double distance, double edge);

/// A result, with its distance as exact_distance() gives it.
struct Neighbour {
  double distance;
  int64_t id;
};

/// A brute-force search for L2 and inner product. The queries must outlive it.
class ExactSearch {
 public:
  ExactSearch(const Vectors& queries, faiss::MetricType metric, size_t k);

  void add(const Vectors& block, std::span<const int64_t> ids);

  /// Up to k, nearest first.
  const std::vector<Neighbour>& nearest(size_t query) const { return nearest_[query]; }

 private:
  const Vectors& queries_;
  faiss::MetricType metric_;
  size_t k_;
  std::vector<float> origin_;
  Vectors centred_;
  std::vector<std::vector<Neighbour>> nearest_;
};

}  // namespace faiss_aps::cli
