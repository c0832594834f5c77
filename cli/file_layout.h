// Where the numbers are in a file of vectors, from its header and its size.
#pragma once

#include <absl/strings/str_format.h>

#include <cstddef>
#include <cstdint>
#include <istream>
#include <stdexcept>
#include <string>

namespace faiss_aps::cli {

template <class... Args>
[[noreturn]] void reject(const absl::FormatSpec<Args...>& format, const Args&... args) {
  throw std::runtime_error(absl::StrFormat(format, args...));
}

struct Layout {
  char kind = 'f';  ///< as NumPy has it: float, int, unsigned or bool
  size_t width = 4;
  bool big_endian = false;
  bool by_column = false;
  bool counted_rows = false;  ///< each row starts with its length, as an int32
  uint64_t start = 0;
  uint64_t rows = 0;  ///< as declared
  uint64_t columns = 0;
  uint64_t whole_rows = 0;  ///< that the file really holds

  uint64_t row_bytes() const { return columns * width + (counted_rows ? sizeof(int32_t) : 0); }
};

/// `extension` is in lower case, with its dot.
Layout read_layout(std::istream& file, uint64_t size, const std::string& extension);

}  // namespace faiss_aps::cli
