// Opens a file of vectors by its extension, and checks the rows that are read.
#include "cli/files/vector_file.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <type_traits>
#include <utility>

#include "cli/reject.h"

namespace faiss_aps::cli {
namespace {

std::string extension_of(const std::filesystem::path& path) {
  return absl::AsciiStrToLower(path.extension().string());
}

bool is_hdf5(const std::filesystem::path& path) {
  return extension_of(path) == ".hdf5" || extension_of(path) == ".h5";
}

template <class Work>
void naming_file(const std::string& name, Work work) {
  try {
    work();
  } catch (const std::runtime_error& error) {
    reject("cannot read \"%s\": %s", name, error.what());
  }
}

std::unique_ptr<Table> open_table(const std::string& name, Part part) {
  const std::filesystem::path path = file_of(name);
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error))
    reject("%s", error ? error.message() : "it is a folder, a pipe or a device, and not a file");
  if (!is_hdf5(path)) return open_plain_table(path, extension_of(path), part);
  return open_hdf5_table(path, path == name ? "" : name.substr(path.native().size() + 1), part);
}

void check_finite(std::span<const float> values, size_t first_row, size_t columns) {
  const auto is_bad = [](float value) { return !std::isfinite(value); };
  // Counting has no early exit, so it is vectorised.
  if (std::ranges::count_if(values, is_bad) == 0) return;
  const size_t at = std::ranges::find_if(values, is_bad) - values.begin();
  reject("row %d holds %g, which is not a finite float", first_row + at / columns, values[at]);
}

}  // namespace

std::filesystem::path file_of(const std::string& name) {
  const std::string before = name.substr(0, name.rfind(':'));
  return is_hdf5(before) && !is_hdf5(name) ? before : name;
}

bool is_data_set(const std::string& name) { return is_hdf5(name); }

VectorFile::VectorFile(std::string name, Part part, std::optional<size_t> first_rows)
    : name_(std::move(name)) {
  naming_file(name_, [&] {
    table_ = open_table(name_, part);
    if (!table_) return;
    rows_ = std::min<size_t>(first_rows.value_or(table_->rows), table_->rows);
    if (rows_ == 0) reject("it holds no rows");
    if (part == Part::ids && columns() != 1)
      reject("it has %d columns, where one id to a row is expected", columns());
    const size_t whole = table_->whole_rows;
    if (rows_ <= whole) return;
    table_->explain_cut();
    const char* option = part == Part::base ? "--rows" : "--max-queries";
    const std::string doubt =
        table_->fitting_width == 0
            ? ""
            : absl::StrFormat(", or has the wrong extension for numbers of %d bits",
                              8 * table_->fitting_width);
    reject("it is cut%s: of its %d rows of %d numbers, only %d are whole%s", doubt, table_->rows,
           columns(), whole,
           whole == 0 || part == Part::ids
               ? ""
               : absl::StrFormat(". To use the first %d rows, pass %s %d", whole, option, whole));
  });
}

std::optional<std::string> VectorFile::metric() const {
  if (table_->metric.empty()) return std::nullopt;
  // VIBE's "normalized" is the cosine of vectors that are of unit length already.
  const std::map<std::string, std::string> known{
      {"euclidean", "l2"}, {"l2", "l2"}, {"angular", "cosine"}, {"cosine", "cosine"},
      {"dot", "ip"},       {"ip", "ip"}, {"normalized", "ip"}};
  const auto found = known.find(absl::AsciiStrToLower(table_->metric));
  if (found == known.end()) {
    reject(
        "\"%s\" is for the distance \"%s\", and only euclidean, l2, angular, cosine, dot, ip and "
        "normalized are searched",
        name_, table_->metric);
  }
  return found->second;
}

template <class T>
Matrix<T> VectorFile::read(size_t first, size_t count) const {
  Matrix<T> matrix;
  naming_file(name_, [&] {
    if (std::is_integral_v<T> && !table_->integers)
      reject("it holds floats or booleans, where ids are expected");
    count = std::min(count, rows_ - first);
    if (count > matrix.values.max_size() / columns()) reject("it claims %d rows", count);
    matrix = Matrix<T>(count, columns());
    const size_t step = rows_per_block(columns());
    for (size_t done = 0; done < count; done += step) {
      const size_t rows = std::min(step, count - done);
      table_->read(first + done, rows, matrix[done]);
      if constexpr (std::is_floating_point_v<T>)
        check_finite({matrix[done], rows * columns()}, first + done, columns());
    }
  });
  return matrix;
}

template Vectors VectorFile::read(size_t, size_t) const;
template Labels VectorFile::read(size_t, size_t) const;

}  // namespace faiss_aps::cli
