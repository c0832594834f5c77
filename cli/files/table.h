// The numbers in a file, whatever its format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

namespace faiss_aps::cli {

/// What is wanted from a file. Most files hold one table, and an HDF5 file holds several.
enum class Part : uint8_t {
  base,
  queries,
  neighbours,
  distances,  ///< of those neighbours; the table is null if the file has none
  ids,        ///< one to a row
};

/// Far above any real dimension: a larger one means that these bytes are no header.
inline constexpr uint64_t kMaxColumns = 1 << 20;

/// A matrix of numbers in a file, read by rows.
class Table {
 public:
  uint64_t rows = 0;        ///< as declared
  uint64_t whole_rows = 0;  ///< that the file really holds
  uint64_t columns = 0;
  size_t fitting_width = 0;  ///< if not 0, the bytes of a number at which no row would be missing
  bool integers = false;
  std::string metric;  ///< as the file names it, if it does

  virtual ~Table() = default;
  virtual void read(size_t first, size_t count, float* to) = 0;
  virtual void read(size_t first, size_t count, int64_t* to) = 0;

  /// Throws if it knows a better reason than a cut for `whole_rows` being short.
  virtual void explain_cut() {}
};

/// The vecs, bin and NumPy families. `extension` is in lower case, with its dot.
std::unique_ptr<Table> open_plain_table(const std::filesystem::path& path,
                                        const std::string& extension, Part part);

/// With no `dataset`, the one that ann-benchmarks uses for that part.
std::unique_ptr<Table> open_hdf5_table(const std::filesystem::path& path, std::string dataset,
                                       Part part);

}  // namespace faiss_aps::cli
