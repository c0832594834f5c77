// Any bytes, under any extension, must be read whole or refused with a message.
//
// The first byte picks the extension and what is asked of the file. HDF5 is left out: its parser is
// the HDF5 library's.
#include "cli/files/vector_file.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>

#include "tests/fuzz/require.h"

namespace {

using namespace faiss_aps::cli;

template <class T>
void read_all(const std::string& path, size_t bytes, Part part, std::optional<size_t> most) {
  try {
    const VectorFile file(path, part, most);
    if (file.rows() == 0) return;
    const Matrix<T> all = file.read<T>();
    require(all.rows == file.rows() && all.rows <= most.value_or(all.rows));
    require(all.values.size() == all.rows * all.columns && all.values.size() <= bytes);
    require(std::ranges::all_of(all.values, [](T value) { return std::isfinite(value); }));
    require(file.read<T>(all.rows - 1).values == all.slice(all.rows - 1, 1).values);
  } catch (const std::runtime_error& error) {
    require(std::string(error.what()).starts_with("cannot read \"" + path));
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr std::array kExtensions{".npy",  ".fvecs", ".bvecs", ".ivecs",
                                   ".fbin", ".u8bin", ".i8bin", ".ibin"};
  if (size == 0) return 0;
  const std::string path =
      std::filesystem::temp_directory_path() /
      ("faiss-aps-fuzz-" + std::to_string(getpid()) + kExtensions[data[0] % kExtensions.size()]);
  std::ofstream(path, std::ios::binary)
      .write(reinterpret_cast<const char*>(data + 1), static_cast<std::streamsize>(size - 1));
  const size_t rows = data[0] / kExtensions.size();
  const std::optional<size_t> most = rows == 0 ? std::nullopt : std::optional(rows);
  for (const Part part : {Part::base, Part::distances}) read_all<float>(path, size, part, most);
  for (const Part part : {Part::neighbours, Part::ids}) read_all<int64_t>(path, size, part, most);
  std::filesystem::remove(path);
  return 0;
}
