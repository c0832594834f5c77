// Reads rows from the files whose numbers lie at fixed places: see file_format.h.
#include <hwy/base.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>

#include "cli/files/file_format.h"
#include "cli/files/table.h"
#include "cli/matrix.h"
#include "cli/reject.h"

namespace faiss_aps::cli {
namespace {

template <class T>
using Convert = void (*)(const char* from, size_t count, T* to, size_t stride);

template <class StoredVectors, class T>
void convert(const char* from, size_t count, T* to, size_t stride) {
  for (size_t i = 0; i < count; ++i) {
    StoredVectors value;
    std::memcpy(&value, from + i * sizeof(value), sizeof(value));
    to[i * stride] = hwy::ConvertScalarTo<T>(value);
  }
}

template <class T>
Convert<T> converter(const FileFormat& format) {
  static const std::map<std::pair<char, size_t>, Convert<T>> known{
      {{'f', 2}, convert<hwy::float16_t>}, {{'f', 4}, convert<float>},
      {{'f', 8}, convert<double>},         {{'i', 1}, convert<int8_t>},
      {{'i', 2}, convert<int16_t>},        {{'i', 4}, convert<int32_t>},
      {{'i', 8}, convert<int64_t>},        {{'u', 1}, convert<uint8_t>},
      {{'u', 2}, convert<uint16_t>},       {{'u', 4}, convert<uint32_t>},
      {{'u', 8}, convert<uint64_t>},       {{'b', 1}, convert<uint8_t>}};
  const auto found = known.find({format.kind, format.width});
  if (found == known.end()) reject("its type %c%d is not known", format.kind, format.width);
  return found->second;
}

// The rows of a vecs, bin or NumPy file.
class PlainTable final : public Table {
 public:
  PlainTable(std::ifstream file, const FileFormat& format)
      : file_(std::move(file)), format_(format) {
    rows = format_.rows;
    whole_rows = format_.whole_rows;
    columns = format_.columns;
    integers = format_.kind == 'i' || format_.kind == 'u';
    fitting_width = format_.fitting_width;
  }

  void read(size_t first, size_t count, float* to) override { read_as(first, count, to); }
  void read(size_t first, size_t count, int64_t* to) override { read_as(first, count, to); }

  // A change of dimension also makes the size come out wrong.
  void explain_cut() override {
    if (!format_.counted_rows) return;
    const size_t step = rows_per_block(columns);
    for (size_t first = 0; first < whole_rows; first += step)
      load_rows(first, std::min(step, whole_rows - first));
    uint32_t count = 0;
    file_.clear();
    file_.seekg(static_cast<std::streamoff>(whole_rows * format_.row_bytes()));
    if (file_.read(reinterpret_cast<char*>(&count), sizeof(count))) check_count(count, whole_rows);
  }

 private:
  void load(uint64_t at, size_t count) {
    bytes_.resize(count);
    file_.clear();
    file_.seekg(static_cast<std::streamoff>(format_.start + at));
    if (!file_.read(bytes_.data(), static_cast<std::streamsize>(count)))
      reject("reading failed at byte %d", format_.start + at);
    for (size_t i = 0; format_.big_endian && i < count; i += format_.width)
      std::reverse(bytes_.data() + i, bytes_.data() + i + format_.width);
  }

  void check_count(uint32_t count, size_t row) const {
    if (count != columns)
      reject("its dimension changes from %d to %d at row %d", columns, count, row);
  }

  void load_rows(size_t first, size_t count) {
    load(first * format_.row_bytes(), count * format_.row_bytes());
    for (size_t row = 0; format_.counted_rows && row < count; ++row) {
      uint32_t length = 0;
      std::memcpy(&length, &bytes_[row * format_.row_bytes()], sizeof(length));
      check_count(length, first + row);
    }
  }

  template <class T>
  void read_as(size_t first, size_t count, T* to) {
    const Convert<T> store = converter<T>(format_);
    if (format_.by_column) {
      for (size_t column = 0; column < columns; ++column) {
        load((column * rows + first) * format_.width, count * format_.width);
        store(bytes_.data(), count, to + column, columns);
      }
      return;
    }
    load_rows(first, count);
    const size_t lead = format_.counted_rows ? sizeof(int32_t) : 0;
    for (size_t row = 0; row < count; ++row)
      store(&bytes_[row * format_.row_bytes() + lead], columns, to + row * columns, 1);
  }

  std::ifstream file_;
  FileFormat format_;
  std::vector<char> bytes_;
};

}  // namespace

std::unique_ptr<Table> open_plain_table(const std::filesystem::path& path,
                                        const std::string& extension, Part part) {
  std::ifstream file(path, std::ios::binary);
  if (!file) reject("%s", std::generic_category().message(errno));
  FileFormat format = read_format(file, std::filesystem::file_size(path), extension, part);
  if (part == Part::distances) {
    if (!format.distances_follow) return nullptr;
    format.start += format.rows * format.row_bytes();
    format.kind = 'f';
  }
  return std::make_unique<PlainTable>(std::move(file), format);
}

}  // namespace faiss_aps::cli
