// Exact neighbours that somebody else found.
#pragma once

#include <string>
#include <vector>

#include "cli/index_description.h"
#include "cli/matrix.h"

namespace faiss_aps::cli {

/// A ground-truth file: each query's nearest ids, and perhaps their distances.
class TruthFile {
 public:
  /// Refuses a file with too few rows or columns, or with ids that the index does not have.
  TruthFile(const std::string& name, size_t queries, size_t k, const IndexDescription& index);

  /// For each query, the share of its top k that `found` holds. If the file has distances, squared
  /// or not, a result that ties with the k-th counts.
  std::vector<double> recalls(const Labels& found) const;

 private:
  Labels neighbours_;
  Vectors distances_;
};

}  // namespace faiss_aps::cli
