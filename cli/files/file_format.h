// Where the numbers are in a file of vectors, from its header and its size.
#pragma once

#include <cstddef>
#include <cstdint>
#include <istream>
#include <string>

#include "cli/files/table.h"

namespace faiss_aps::cli {

/// The type of the numbers in a file, and where its rows lie.
struct FileFormat {
  char kind = 'f';  ///< as NumPy has it: float, int, unsigned or bool
  size_t width = 4;
  bool big_endian = false;
  bool by_column = false;
  bool counted_rows = false;      ///< each row starts with its length, as an int32
  bool distances_follow = false;  ///< a float for each number, after all of them
  uint64_t start = 0;
  uint64_t rows = 0;  ///< as declared
  uint64_t columns = 0;
  uint64_t whole_rows = 0;   ///< that the file really holds
  size_t fitting_width = 0;  ///< if not 0, a smaller width at which no row would be missing

  uint64_t row_bytes() const { return columns * width + (counted_rows ? sizeof(int32_t) : 0); }
};

/// `extension` is in lower case, with its dot.
FileFormat read_format(std::istream& file, uint64_t size, const std::string& extension, Part part);

}  // namespace faiss_aps::cli
