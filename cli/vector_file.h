// Reads the fvecs, fbin and npy families of file.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "cli/matrix.h"

namespace faiss_aps::cli {

/// Reads all rows, or only the first. An error names the file and the cause.
template <class T>
Matrix<T> read_matrix(const std::string& path, std::optional<size_t> first_rows = std::nullopt);

}  // namespace faiss_aps::cli
