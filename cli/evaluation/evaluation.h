// Queries with exact answers, put to an index at whatever its settings are.
#pragma once

#include <cstddef>
#include <vector>

#include "cli/evaluation/exact_search.h"
#include "cli/evaluation/index_under_test.h"

namespace faiss_aps::cli {

/// Measures the recall of an index under test on one set of queries.
class Evaluation {
 public:
  /// With no `queries`, up to `max_count` stored vectors are the queries, each left out of its own
  /// answer. The index must outlive this, and hold two vectors or more.
  Evaluation(const IndexUnderTest& tested, Vectors queries, size_t max_count, size_t k);

  size_t size() const { return queries_.rows; }
  size_t k() const { return k_; }

  /// Searches, and gives each query's share of its exact top k. Ties count.
  std::vector<double> recalls() const;

  /// What the lists that a fixed nprobe reads hold.
  struct Coverage {
    double neighbours = 0;  ///< the share of the exact answers that lies in the lists probed
    double vectors = 0;     ///< in those lists, for each query
  };

  /// From the quantizer alone, so it costs no scan.
  Coverage coverage(size_t nprobe) const;

 private:
  const IndexUnderTest& tested_;
  Vectors queries_;
  Vectors routed_;          // as the quantizer gets them
  std::vector<idx_t> own_;  // the labels of stored vectors that are queries
  size_t k_;
  std::vector<std::vector<Neighbour>> answers_;
};

}  // namespace faiss_aps::cli
