// Brute-force search, with the nearest rows re-ranked in double precision.
#include "cli/evaluation/exact_search.h"

#include <faiss/utils/distances.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace faiss_aps::cli {
namespace {

// Matrix products round badly far from the origin, and L2 does not change with a shift.
Vectors shifted(Vectors rows, const std::vector<float>& origin) {
  for (size_t row = 0; row < rows.rows; ++row) {
    std::transform(rows[row], rows[row + 1], origin.begin(), rows[row], std::minus());
  }
  return rows;
}

}  // namespace

double exact_distance(faiss::MetricType metric, const float* a, const float* b, size_t d) {
  const auto term = [metric](double x, double y) {
    return metric == faiss::METRIC_L2 ? (x - y) * (x - y) : -x * y;
  };
  return std::transform_reduce(a, a + d, b, 0.0, std::plus(), term);
}

bool is_as_near(double distance, double edge) {
  constexpr double kTie = 1e-6;  // relative: what single precision cannot tell apart
  return distance <= edge + kTie * std::abs(edge);
}

ExactSearch::ExactSearch(const Vectors& queries, faiss::MetricType metric, size_t k)
    : queries_(queries), metric_(metric), k_(k), origin_(queries.columns), nearest_(queries.rows) {
  for (size_t row = 0; metric == faiss::METRIC_L2 && row < queries.rows; ++row) {
    for (size_t j = 0; j < origin_.size(); ++j)
      origin_[j] += queries[row][j] / static_cast<float>(queries.rows);
  }
  centred_ = shifted(queries, origin_);
}

void ExactSearch::add(const Vectors& block, std::span<const int64_t> ids) {
  if (block.rows == 0) return;
  constexpr size_t kSpare = 10;  // candidates beyond k, for what rounding may have swapped
  const size_t d = block.columns;
  Labels near(queries_.rows, std::min(k_ + kSpare, block.rows));
  std::vector<float> rough(near.values.size());
  if (metric_ == faiss::METRIC_L2) {
    faiss::knn_L2sqr(centred_[0], shifted(block, origin_)[0], d, near.rows, block.rows,
                     near.columns, rough.data(), near[0]);
  } else {
    faiss::knn_inner_product(queries_[0], block[0], d, near.rows, block.rows, near.columns,
                             rough.data(), near[0]);
  }
  for (size_t query = 0; query < near.rows; ++query) {
    std::vector<Neighbour>& best = nearest_[query];
    for (const int64_t row : std::span(near[query], near.columns)) {
      if (row >= 0)
        best.push_back({exact_distance(metric_, queries_[query], block[row], d), ids[row]});
    }
    std::ranges::stable_sort(best, {}, &Neighbour::distance);
    best.resize(std::min(k_, best.size()));
  }
}

}  // namespace faiss_aps::cli
