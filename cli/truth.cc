#include "cli/truth.h"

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

Truth::Truth(const Vectors& base, const Vectors& queries, faiss::MetricType metric, size_t k,
             const std::function<void(double)>& progress)
    : base_(base), queries_(queries), metric_(metric), keys_(queries.rows, std::min(k, base.rows)) {
  constexpr size_t kBlock = 50'000;
  constexpr size_t kSpare = 10;  // candidates beyond k, for what rounding may have swapped
  std::vector<float> origin(base.columns);
  for (size_t row = 0; metric == faiss::METRIC_L2 && row < queries.rows; ++row) {
    for (size_t j = 0; j < origin.size(); ++j)
      origin[j] += queries[row][j] / static_cast<float>(queries.rows);
  }
  const Vectors centred = shifted(queries, origin);
  std::ranges::fill(keys_.values, INFINITY);
  for (size_t first = 0; first < base.rows; first += kBlock) {
    const Vectors block = shifted(base.slice(first, std::min(kBlock, base.rows - first)), origin);
    Labels near(queries.rows, std::min(k + kSpare, block.rows));
    std::vector<float> rough(near.values.size());
    if (metric == faiss::METRIC_L2) {
      faiss::knn_L2sqr(centred[0], block[0], base.columns, queries.rows, block.rows, near.columns,
                       rough.data(), near[0]);
    } else {
      faiss::knn_inner_product(centred[0], block[0], base.columns, queries.rows, block.rows,
                               near.columns, rough.data(), near[0]);
    }
    for (size_t query = 0; query < queries.rows; ++query) {
      std::vector<double> keys(keys_[query], keys_[query + 1]);
      for (size_t i = 0; i < near.columns && near[query][i] >= 0; ++i)
        keys.push_back(key(query, first + near[query][i]));
      std::partial_sort_copy(keys.begin(), keys.end(), keys_[query], keys_[query + 1]);
    }
    if (progress)
      progress(static_cast<double>(first + block.rows) / static_cast<double>(base.rows));
  }
}

double Truth::key(size_t query, size_t row) const {
  const auto term = [this](double a, double b) {
    return metric_ == faiss::METRIC_L2 ? (a - b) * (a - b) : -a * b;
  };
  return std::transform_reduce(queries_[query], queries_[query + 1], base_[row], 0.0, std::plus(),
                               term);
}

std::vector<double> Truth::recalls(const Labels& found) const {
  constexpr double kTie = 1e-6;  // relative: what single precision cannot tell apart
  const size_t k = std::min(found.columns, keys_.columns);
  std::vector<double> shares(found.rows, 1);
  for (size_t query = 0; k > 0 && query < found.rows; ++query) {
    const double edge = nth_key(query, k - 1) + kTie * std::abs(nth_key(query, k - 1));
    const auto hits = std::count_if(found[query], found[query] + k, [&](int64_t row) {
      return row >= 0 && key(query, row) <= edge;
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
