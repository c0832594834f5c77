// Finds the ground truth of a base in memory, and scores results against it.
#include "cli/evaluation/truth.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cli/evaluation/exact_search.h"

namespace faiss_aps::cli {

Truth::Truth(const Vectors& base, const Vectors& queries, faiss::MetricType metric, size_t k,
             const std::function<void(double)>& progress)
    : base_(base),
      queries_(queries),
      metric_(metric),
      distances_(queries.rows, std::min(k, base.rows)) {
  ExactSearch search(queries, metric, k);
  const size_t step = rows_per_block(base.columns);
  for (size_t first = 0; first < base.rows; first += step) {
    std::vector<int64_t> rows(std::min(step, base.rows - first));
    std::iota(rows.begin(), rows.end(), first);
    search.add(base.slice(first, rows.size()), rows);
    if (progress)
      progress(static_cast<double>(first + rows.size()) / static_cast<double>(base.rows));
  }
  std::ranges::fill(distances_.values, INFINITY);
  for (size_t query = 0; query < queries.rows; ++query)
    std::ranges::transform(search.nearest(query), distances_[query], &Neighbour::distance);
}

double Truth::key(size_t query, size_t row) const {
  return exact_distance(metric_, queries_[query], base_[row], base_.columns);
}

std::vector<double> Truth::recalls(const Labels& found) const {
  const size_t k = std::min(found.columns, distances_.columns);
  std::vector<double> shares(found.rows, 1);
  for (size_t query = 0; k > 0 && query < found.rows; ++query) {
    const auto hits = std::count_if(found[query], found[query] + k, [&](int64_t row) {
      return row >= 0 && is_as_near(key(query, row), nth_key(query, k - 1));
    });
    shares[query] = static_cast<double>(hits) / static_cast<double>(k);
  }
  return shares;
}

double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

double percentile(std::vector<double> values, double p) {
  const auto at =
      values.begin() + static_cast<ptrdiff_t>(p * static_cast<double>(values.size() - 1));
  std::ranges::nth_element(values, at);
  return *at;
}

}  // namespace faiss_aps::cli
