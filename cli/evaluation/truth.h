// Exact neighbours, found without any code of the index, and recall against them.
#pragma once

#include <faiss/MetricType.h>

#include <cstddef>
#include <functional>
#include <vector>

#include "cli/matrix.h"

namespace faiss_aps::cli {

/// The ground truth for queries on a base in memory. Labels are rows of `base`. Both matrices must
/// outlive it.
class Truth {
 public:
  /// `progress`, if given, is told the share done.
  Truth(const Vectors& base, const Vectors& queries, faiss::MetricType metric, size_t k,
        const std::function<void(double)>& progress = {});

  /// For each query, the share of its exact top k that `found` holds, k being the width of `found`.
  /// A result that ties with the k-th counts.
  std::vector<double> recalls(const Labels& found) const;

  /// The squared distance, or the negated score.
  double key(size_t query, size_t row) const;

  /// The key of a query's i-th nearest, from 0.
  double nth_key(size_t query, size_t i) const { return distances_[query][i]; }

 private:
  const Vectors& base_;
  const Vectors& queries_;
  faiss::MetricType metric_;
  Matrix<double> distances_;
};

double mean(const std::vector<double>& values);

/// The value that a share `p` of them are below.
double percentile(std::vector<double> values, double p);

}  // namespace faiss_aps::cli
