// A vector's sketch as one row, for estimating scattered vectors: one cache line at 384 dimensions.
//
// With r the residual, s its signs and c the centroid, the sketch's <q - w c, r> is
// f <q, s> - w f <c, s>. The second part goes into the row's term, so one query serves all lists.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "faiss_ext/scan/detail.h"
#include "faiss_ext/scan/shortlist.h"

namespace faiss_aps::scan {

/// The signs follow this, in the words of detail.h.
struct Row {
  float term;  ///< NaN if the row has no vector, so that its estimate passes no test
  float f;
  uint32_t list;  ///< by id
  uint32_t offset;

  /// With its signs, rounded so that it touches no more cache lines than it must.
  static size_t bytes(size_t width) { return (sizeof(Row) + (width + 63) / 64 * 8 + 31) / 32 * 32; }
};

/// Sets the row's signs and f from a rotated residual. Returns f <c, s>.
float encode_row(const float* residual, const float* centroid, size_t width, Row& row);

/// Where the rows are, and what a query knows of their lists.
struct RowTable {
  const uint8_t* rows;
  size_t row_bytes;
  const uint32_t* list_numbers;  ///< by id
  const float* distances;        ///< squared, to the centroids, by number; see Route
};

/// One query, in 8-bit levels.
class RowQuery {
 public:
  explicit RowQuery(size_t width) : levels_(width), arranged_((width + 63) / 64 * 64) {}

  /// `rotated` is about the same origin as the centroids that the rows were encoded with.
  void set(std::span<const float> rotated, bool by_direction);

  /// Appends the estimate, its standard error and the handle of each of these rows whose estimate,
  /// less `margin` errors, is below `bound`. It prefetches nothing.
  void estimate(const RowTable& table, std::span<const uint32_t> handles, float margin, float bound,
                Shortlist& out) const;

  struct Form {
    bool by_direction;
    float length;  ///< of the rotated query
    float step;    ///< the value of one level
    int32_t level_sum;
  };

 private:
  DetailQuery levels_;
  Aligned<int8_t> arranged_;
  Form form_{};
};

}  // namespace faiss_aps::scan
