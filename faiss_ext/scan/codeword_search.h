// The nearest codeword of each part of a vector, for encoding with a product quantizer.
#pragma once

#include <cstddef>
#include <cstdint>

#include "faiss_ext/scan/aligned.h"

namespace faiss_aps::scan {

class CodewordSearch {
 public:
  /// `codewords` holds, for each of the parts, `count` rows of d / parts floats.
  CodewordSearch(const float* codewords, size_t d, size_t parts, size_t count);

  /// Writes one number for each part of n vectors. Of equally near codewords, it takes the first.
  void nearest(size_t n, const float* x, uint32_t* out) const;

 private:
  size_t parts_;
  size_t length_;           // of a part
  size_t stride_;           // codewords, rounded up to whole registers
  Aligned<float> columns_;  // for each coordinate, its value in each codeword
};

}  // namespace faiss_aps::scan
