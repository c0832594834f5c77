// Estimates the true distances that a standing query does not know, by hot-deck imputation: a
// vector takes the error of a donor, a vector with a like code whose error is known. Donors are the
// vectors that the query has met, and the sources of the other queries.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "faiss_ext/recall/standing_queries.h"

namespace faiss_aps {

class Imputer {
 public:
  /// Both must outlive it.
  Imputer(const StandingQueries& standing, const CodedIndex& index);

  /// Empty if query i's source was taken out without our knowing.
  std::optional<Position> source(size_t i) const { return locate(queries_[i].source); }

  /// Query i's true neighbours, known or imputed. `best` are its best by their codes.
  Neighbours complete(size_t i, const float* query,
                      std::span<const std::pair<float, Position>> best) const;

 private:
  struct Donor {
    const float* decoded;
    float code_distance;
    float true_distance;
    const float* error;  // the original less `decoded`; null if only the distance is known
    bool older = false;  // than the query
  };

  class DonorSearch;

  // In one column, the sums that regress the sources' errors on their codes.
  struct Trend {
    double variation = 0;
    double covariation = 0;
  };

  std::optional<Position> locate(faiss::idx_t id) const;
  void decode(Position position, float* out) const;
  float distance(const float* query, const float* x) const;
  std::vector<Donor> sources_near(size_t i, const float* query) const;
  std::vector<Trend> trends_among(std::span<const Donor> sources) const;
  float impute(const float* query, const float* decoded, DonorSearch& donors,
               std::span<const Trend> trends, size_t turn) const;

  std::span<const StandingQuery> queries_;
  const CodedIndex& index_;
  size_t d_;
  boost::unordered_flat_map<faiss::idx_t, Position> places_;  // of sources and unmet neighbours
  std::vector<float> decoded_;                                // of each query's source
  std::vector<float> errors_;
};

}  // namespace faiss_aps
