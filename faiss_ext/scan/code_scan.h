// Scans product-quantizer codes where they lie, in FAISS's rows, with 8-bit look-up tables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "faiss_ext/scan/aligned.h"
#include "faiss_ext/scan/shortlist.h"

namespace faiss_aps::scan {

/// The codewords of each of `parts` subspaces, less their mean, laid out for making tables.
struct Codebook {
  /// `codewords` is FAISS's array: by part, then codeword, then coordinate.
  Codebook(const float* codewords, size_t d, size_t parts, size_t bits);

  size_t d;
  size_t parts;
  size_t bits;
  size_t stride;             ///< entries in one table: 2^bits, and at least 16
  std::vector<float> mean;   ///< d values
  float energy = 0;          ///< the mean squared length of a decoded vector, less `mean`
  Aligned<uint16_t> values;  ///< bfloat16: by coordinate, then codeword
};

/// One vector u, as tables of <u, codeword - mean>.
class CodeQuery {
 public:
  explicit CodeQuery(const Codebook& codebook);

  /// Sets u = scale * (query - origin).
  void set(const float* query, const float* origin, float scale);

  /// The standard error that rounding gives a sum.
  float rounding_error() const;

  /// Appends the codes for which base + term + <u, decoded - mean> - margin is below `bound`.
  /// `terms` may be null. `error` is only passed on.
  void scan(const uint8_t* codes, size_t count, const float* terms, float base, float margin,
            float error, float bound, Shortlist& out);

  struct Scale {
    float step;
    float floor;  ///< the sum that all-zero entries stand for
  };

 private:
  const Codebook& codebook_;
  std::vector<float> u_;
  Aligned<float> exact_;
  Aligned<uint8_t> tables_;
  std::vector<uint8_t> spare_;  // for the end of a list
  Scale scale_{};
};

}  // namespace faiss_aps::scan
