// Reads the vecs, bin, NumPy and HDF5 families of file. An error names the file and the cause.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "cli/files/table.h"
#include "cli/matrix.h"

namespace faiss_aps::cli {

/// The file that a name stands for. That is the name itself, except in FILE.hdf5:DATASET.
std::filesystem::path file_of(const std::string& name);

/// Whether the name stands for a whole ann-benchmarks set, which has queries of its own.
bool is_data_set(const std::string& name);

/// A file of vectors. Rows are read as they are asked for, so it need not fit in memory.
class VectorFile {
 public:
  /// With `first_rows`, the rest of the file is ignored, and may be cut.
  explicit VectorFile(std::string name, Part part = Part::base,
                      std::optional<size_t> first_rows = std::nullopt);

  const std::string& name() const { return name_; }

  /// 0 only for distances that the file does not have.
  size_t rows() const { return rows_; }
  size_t columns() const { return table_->columns; }

  /// "l2", "ip" or "cosine", if the file says. Throws if it names another.
  std::optional<std::string> metric() const;

  /// T is float or int64_t. Gives fewer than `count` rows at the end of the file.
  template <class T>
  Matrix<T> read(size_t first = 0, size_t count = SIZE_MAX) const;

 private:
  std::string name_;
  std::unique_ptr<Table> table_;
  size_t rows_ = 0;
};

/// Reads all rows, or only the first.
template <class T>
Matrix<T> read_matrix(const std::string& path, std::optional<size_t> first_rows = std::nullopt) {
  return VectorFile(path, Part::base, first_rows).read<T>();
}

}  // namespace faiss_aps::cli
