// Queries with exact answers, put to an index at whatever its settings are.
#pragma once

#include <cstddef>
#include <vector>

#include "cli/exact_search.h"
#include "cli/subject.h"

namespace faiss_aps::cli {

class Exam {
 public:
  /// With no `queries`, up to `most` stored vectors ask, each left out of its own answer. The
  /// subject must outlive this, and hold two vectors or more.
  Exam(const Subject& subject, Vectors queries, size_t most, size_t k);

  size_t size() const { return queries_.rows; }
  size_t k() const { return k_; }

  /// Searches, and gives each query's share of its exact top k. Ties count.
  std::vector<double> recalls() const;

  struct Reach {
    double neighbours = 0;  ///< the share of the exact answers that lies in the lists probed
    double vectors = 0;     ///< in those lists, for each query
  };

  /// From the quantizer alone, so it costs no scan.
  Reach reach(size_t nprobe) const;

 private:
  const Subject& subject_;
  Vectors queries_;
  Vectors routed_;          // as the quantizer gets them
  std::vector<idx_t> own_;  // the labels of stored vectors that are queries
  size_t k_;
  std::vector<std::vector<Neighbour>> answers_;
};

}  // namespace faiss_aps::cli
