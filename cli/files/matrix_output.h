// A file of results, in the format that its extension names.
#pragma once

#include <string>

#include "cli/files/output.h"
#include "cli/matrix.h"

namespace faiss_aps::cli {

/// Writes one matrix to a file.
/// T is int64_t, for .npy, .ivecs and .ibin, or float, for .npy, .fvecs and .fbin.
template <class T>
class MatrixOutput {
 public:
  /// Refuses another extension.
  explicit MatrixOutput(Output output);

  void write(const Matrix<T>& matrix) const;

 private:
  Output output_;
  std::string extension_;
};

}  // namespace faiss_aps::cli
