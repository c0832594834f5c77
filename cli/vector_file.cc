#include "cli/vector_file.h"

#include <absl/strings/ascii.h>
#include <hwy/base.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <type_traits>

#include "cli/file_layout.h"

namespace faiss_aps::cli {
namespace {

template <class T>
using Convert = void (*)(const char* from, size_t count, T* to, size_t stride);

template <class Stored, class T>
void convert(const char* from, size_t count, T* to, size_t stride) {
  for (size_t i = 0; i < count; ++i) {
    Stored value;
    std::memcpy(&value, from + i * sizeof(value), sizeof(value));
    to[i * stride] = hwy::ConvertScalarTo<T>(value);
  }
}

template <class T>
Convert<T> converter(const Layout& layout) {
  if (std::is_integral_v<T> && layout.kind == 'f')
    reject("it holds floats, where ids are expected");
  const std::map<std::pair<char, size_t>, Convert<T>> known{
      {{'f', 2}, convert<hwy::float16_t>}, {{'f', 4}, convert<float>},
      {{'f', 8}, convert<double>},         {{'i', 1}, convert<int8_t>},
      {{'i', 2}, convert<int16_t>},        {{'i', 4}, convert<int32_t>},
      {{'i', 8}, convert<int64_t>},        {{'u', 1}, convert<uint8_t>},
      {{'u', 2}, convert<uint16_t>},       {{'u', 4}, convert<uint32_t>},
      {{'u', 8}, convert<uint64_t>},       {{'b', 1}, convert<uint8_t>}};
  const auto found = known.find({layout.kind, layout.width});
  if (found == known.end()) reject("its type %c%d is not known", layout.kind, layout.width);
  return found->second;
}

template <class T>
Matrix<T> read_rows(std::istream& file, const Layout& layout, size_t rows) {
  const Convert<T> store = converter<T>(layout);
  Matrix<T> matrix(rows, layout.columns);
  // A line is a row or, in Fortran order, a column.
  const size_t lines = layout.by_column ? layout.columns : rows;
  const size_t length = layout.by_column ? rows : layout.columns;
  std::vector<char> line(layout.by_column ? layout.rows * layout.width : layout.row_bytes());
  file.clear();
  file.seekg(static_cast<std::streamoff>(layout.start));
  for (size_t i = 0; i < lines; ++i) {
    if (!file.read(line.data(), static_cast<std::streamsize>(line.size())))
      reject("reading failed at row %d", i);
    char* numbers = line.data();
    if (layout.counted_rows) {
      uint32_t count = 0;
      std::memcpy(&count, numbers, sizeof(count));
      if (count != layout.columns)
        reject("its dimension changes from %d to %d at row %d", layout.columns, count, i);
      numbers += sizeof(count);
    }
    for (size_t j = 0; layout.big_endian && j < length; ++j) {
      std::reverse(numbers + j * layout.width, numbers + (j + 1) * layout.width);
    }
    store(numbers, length, layout.by_column ? matrix[0] + i : matrix[i],
          layout.by_column ? layout.columns : 1);
  }
  return matrix;
}

template <class T>
Matrix<T> read_file(const std::filesystem::path& path, std::optional<size_t> first_rows) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  std::ifstream file(path, std::ios::binary);
  if (error || !file)
    reject("%s", (error ? error : std::error_code(errno, std::generic_category())).message());
  const Layout layout = read_layout(file, size, absl::AsciiStrToLower(path.extension().string()));
  const size_t wanted = std::min<size_t>(first_rows.value_or(layout.rows), layout.rows);
  if (wanted == 0) reject("it holds no rows");
  // A change of dimension also makes the size come out wrong, and is the better thing to report.
  const bool cut = wanted > layout.whole_rows;
  Matrix<T> matrix = read_rows<T>(
      file, layout, cut && !layout.counted_rows ? 0 : std::min(wanted, layout.whole_rows));
  if (cut) {
    reject(
        "it is cut: of its %d rows of %d numbers, only %d are whole. To use the first %d rows, "
        "pass --rows %d",
        layout.rows, layout.columns, layout.whole_rows, layout.whole_rows, layout.whole_rows);
  }
  if constexpr (std::is_floating_point_v<T>) {
    const auto bad = std::ranges::find_if_not(matrix.values, [](T v) { return std::isfinite(v); });
    if (bad != matrix.values.end()) {
      reject("row %d holds %g, which is not a finite float",
             (bad - matrix.values.begin()) / matrix.columns, *bad);
    }
  }
  return matrix;
}

}  // namespace

template <class T>
Matrix<T> read_matrix(const std::string& path, std::optional<size_t> first_rows) {
  try {
    return read_file<T>(path, first_rows);
  } catch (const std::runtime_error& error) {
    reject("cannot read \"%s\": %s", path, error.what());
  }
}

template Vectors read_matrix(const std::string&, std::optional<size_t>);
template Labels read_matrix(const std::string&, std::optional<size_t>);

}  // namespace faiss_aps::cli
