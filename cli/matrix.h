// The matrix type for vectors and labels.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace faiss_aps::cli {

/// A row-major matrix that owns its values.
template <class T>
struct Matrix {
  size_t rows = 0;
  size_t columns = 0;
  std::vector<T> values;

  Matrix() = default;
  Matrix(size_t row_count, size_t column_count)
      : rows(row_count), columns(column_count), values(row_count * column_count) {}

  T* operator[](size_t row) { return values.data() + row * columns; }
  const T* operator[](size_t row) const { return values.data() + row * columns; }

  /// The sizes in the types that FAISS takes.
  int64_t n() const { return static_cast<int64_t>(rows); }
  int d() const { return static_cast<int>(columns); }

  Matrix slice(size_t first, size_t count) const {
    Matrix part(count, columns);
    part.values.assign((*this)[first], (*this)[first + count]);
    return part;
  }
};

using Vectors = Matrix<float>;
using Labels = Matrix<int64_t>;

/// How many rows to handle at a time: 16 MB of floats is enough to hide the cost of each call, and
/// is small beside any input whose size matters.
inline size_t rows_per_block(size_t columns) {
  constexpr size_t kNumbers = size_t{1} << 22;
  return std::max<size_t>(1, kNumbers / std::max<size_t>(columns, 1));
}

}  // namespace faiss_aps::cli
