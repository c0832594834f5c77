// Candidates that a cheap scan could not rule out, waiting for their exact distance.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace faiss_aps::scan {

/// Parallel arrays, so that a kernel can select from the estimates alone.
struct Shortlist {
  std::vector<float> lower;      ///< the estimate, less some standard errors
  std::vector<float> error;      ///< one standard error of the estimate
  std::vector<uint32_t> offset;  ///< the position in its list
  size_t size = 0;

  /// Makes room for `more` candidates.
  void reserve(size_t more) {
    const size_t needed = size + more;
    if (needed <= lower.size()) return;
    lower.resize(2 * needed);
    error.resize(2 * needed);
    offset.resize(2 * needed);
  }

  /// Appends one candidate, for which room has been reserved.
  void push(float its_lower, float its_error, uint32_t its_offset) {
    lower[size] = its_lower;
    error[size] = its_error;
    offset[size++] = its_offset;
  }

  /// Drops those from `first` on whose offset fails `keep`.
  template <class Keep>
  void keep_if(size_t first, Keep keep) {
    const size_t end = size;
    size = first;
    for (size_t i = first; i < end; ++i) {
      if (keep(offset[i])) push(lower[i], error[i], offset[i]);
    }
  }
};

}  // namespace faiss_aps::scan
