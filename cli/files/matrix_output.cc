// Writes results as NumPy, vecs or bin files.
#include "cli/files/matrix_output.h"

#include <absl/strings/ascii.h>

#include <bit>
#include <filesystem>
#include <type_traits>
#include <utility>

#include "cli/reject.h"

namespace faiss_aps::cli {
namespace {

static_assert(std::endian::native == std::endian::little, "the formats are little-endian");

std::string npy_header(const char* type, size_t rows, size_t columns) {
  constexpr int kTextBytes = 118;  // With the ten before it, the numbers start at a multiple of 64.
  const std::string text = absl::StrFormat(
      "{'descr': '%s', 'fortran_order': False, 'shape': (%d, %d), }", type, rows, columns);
  return absl::StrFormat("\x93NUMPY\1%c%c%c%-*s\n", 0, kTextBytes, 0, kTextBytes - 1, text);
}

int32_t in_32_bits(int64_t value) {
  if (!std::in_range<int32_t>(value)) reject("%d does not fit in 32 bits: write a .npy", value);
  return static_cast<int32_t>(value);
}

int32_t in_32_bits(float value) { return std::bit_cast<int32_t>(value); }

}  // namespace

template <class T>
MatrixOutput<T>::MatrixOutput(Output output)
    : output_(std::move(output)),
      extension_(
          absl::AsciiStrToLower(std::filesystem::path(output_.path()).extension().string())) {
  const std::string lead = std::is_integral_v<T> ? ".i" : ".f";
  if (extension_ != ".npy" && extension_ != lead + "vecs" && extension_ != lead + "bin")
    reject("the output \"%s\" must end in .npy, %svecs or %sbin", output_.path(), lead, lead);
}

template <class T>
void MatrixOutput<T>::write(const Matrix<T>& matrix) const {
  output_.write([&](faiss::IOWriter& out) {
    if (extension_ == ".npy") {
      const std::string header =
          npy_header(std::is_integral_v<T> ? "<i8" : "<f4", matrix.rows, matrix.columns);
      out(header.data(), 1, header.size());
      out(matrix[0], sizeof(T), matrix.values.size());
      return;
    }
    const bool counted_rows = extension_.ends_with("vecs");
    std::vector<int32_t> words;
    if (!counted_rows) words = {in_32_bits(matrix.n()), matrix.d()};
    for (size_t row = 0; row < matrix.rows; ++row, words.clear()) {
      if (counted_rows) words.push_back(matrix.d());
      for (size_t i = 0; i < matrix.columns; ++i) words.push_back(in_32_bits(matrix[row][i]));
      out(words.data(), sizeof(int32_t), words.size());
    }
  });
}

template class MatrixOutput<int64_t>;
template class MatrixOutput<float>;

}  // namespace faiss_aps::cli
