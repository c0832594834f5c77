// Parses the headers of vecs, bin and NumPy files, and says why a file does not fit its name.
#include "cli/files/file_format.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <regex>
#include <string_view>
#include <vector>

#include "cli/reject.h"

namespace faiss_aps::cli {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

std::string read_at(std::istream& file, uint64_t at, size_t count) {
  std::string bytes(count, '\0');
  file.clear();
  file.seekg(static_cast<std::streamoff>(at));
  file.read(bytes.data(), static_cast<std::streamsize>(count));
  bytes.resize(file.gcount());
  return bytes;
}

uint64_t little_endian(std::string_view bytes) {
  uint64_t value = 0;
  for (size_t i = 0; i < bytes.size(); ++i)
    value |= uint64_t{static_cast<uint8_t>(bytes[i])} << (8 * i);
  return value;
}

// The first of `count` 32-bit words: enough of them to tell what kind of number they are.
std::vector<int32_t> sample_words(std::istream& file, uint64_t at, uint64_t count) {
  constexpr uint64_t kSample = 4096;
  const std::string bytes = read_at(file, at, 4 * std::min(count, kSample));
  std::vector<int32_t> words(bytes.size() / 4);
  if (!words.empty()) std::memcpy(words.data(), bytes.data(), 4 * words.size());
  return words;
}

// Read as a float, an integer below 2^23 in size is subnormal, or NaN if it is negative.
bool is_small_integer(int32_t word) { return word != 0 && word > -(1 << 23) && word < (1 << 23); }

// Read as an integer, a float of such a size is above 7e8 in size.
bool is_ordinary_float(int32_t word) {
  const float size = std::abs(std::bit_cast<float>(word));
  return size > 1e-10F && size < 1e10F;
}

// Only the extension tells int32 from float32, so the numbers must bear it out.
void check_kind(std::istream& file, const FileFormat& format, Part part) {
  if (format.width != 4) return;
  std::vector<int32_t> words =
      sample_words(file, format.start, format.whole_rows * format.row_bytes() / 4);
  for (size_t i = 0; format.counted_rows && i < words.size(); i += format.columns + 1) words[i] = 0;
  std::erase(words, 0);
  if (words.empty()) return;
  if (format.kind == 'f' && std::ranges::all_of(words, is_small_integer))
    reject("its numbers are integers, and not floats: rename it to .ivecs or .ibin");
  const bool is_vectors = part == Part::base || part == Part::queries;  // An id may be that large.
  if (format.kind == 'i' && is_vectors && std::ranges::all_of(words, is_ordinary_float))
    reject("its numbers are floats, and not integers: rename it to .fvecs or .fbin");
}

// An .ibin of int64 is as long as one of int32 ids and then their float32 distances.
bool holds_int64(std::istream& file, const FileFormat& format) {
  const uint64_t count = format.rows * format.columns;
  if (std::ranges::any_of(sample_words(file, format.start + 4 * count, count), is_small_integer))
    return true;
  const std::vector<int32_t> words = sample_words(file, format.start, 2 * count);
  for (size_t high = 1; high < words.size(); high += 2) {
    if (words[high] != 0) return false;
  }
  return true;
}

// Whether the file is whole rows, and the first of them each start with the dimension.
bool has_counted_rows(std::istream& file, uint64_t size, uint64_t dimension, size_t width) {
  constexpr uint64_t kSample = 16;
  const uint64_t row = 4 + dimension * width;
  if (dimension == 0 || size % row != 0) return false;
  for (uint64_t at = row; at < std::min(size, kSample * row); at += row) {
    if (little_endian(read_at(file, at, 4)) != dimension) return false;
  }
  return true;
}

// The first two 32-bit words, and whether each family could explain them and the file's size.
struct Header {
  uint64_t first;
  uint64_t second;
  bool fits_bin;
  bool fits_vecs;

  Header(std::istream& file, uint64_t size, size_t width)
      : first(little_endian(read_at(file, 0, 4))), second(little_endian(read_at(file, 4, 4))) {
    fits_bin = second > 0 && second <= kMaxColumns && size == 8 + first * second * width;
    fits_vecs = has_counted_rows(file, size, first, width);
  }
};

FileFormat vecs_format(std::istream& file, uint64_t size, FileFormat format) {
  const Header header(file, size, format.width);
  if (header.fits_bin && !header.fits_vecs) {
    reject("it has the header of a bin file (%d rows of %d): rename it to .fbin, .u8bin or .ibin",
           header.first, header.second);
  }
  if (header.first == 0 || header.first > kMaxColumns)
    reject("its first row claims %d dimensions, so it is not a vecs file", header.first);
  // Narrower rows are looked for even if these fit: three of 8 bytes pass for one of 8 floats.
  for (const size_t width : {1, 2, 4, 8}) {
    if (width == format.width || (header.fits_vecs && width > format.width)) continue;
    if (has_counted_rows(file, size, header.first, width) && size > 4 + header.first * width) {
      reject(
          "its rows hold %d-bit numbers, and its extension says %d-bit: .bvecs is for 8 bits, "
          ".fvecs and .ivecs for 32, and .npy for any",
          8 * width, 8 * format.width);
    }
  }
  format.counted_rows = true;
  format.columns = header.first;
  // Also where only the first row is wanted, the second shows whether that ends where it should.
  if (const std::string next = read_at(file, format.row_bytes(), 4);
      next.size() == 4 && little_endian(next) != header.first) {
    reject(
        "its dimension changes from %d to %d at row 1: is the extension right for its type of "
        "number?",
        header.first, little_endian(next));
  }
  format.whole_rows = size / format.row_bytes();
  format.rows = (size + format.row_bytes() - 1) / format.row_bytes();
  return format;
}

FileFormat bin_format(std::istream& file, uint64_t size, FileFormat format, Part part) {
  const Header header(file, size, format.width);
  if (header.fits_vecs && !header.fits_bin) {
    reject("it has the rows of a vecs file (dimension %d): rename it to .fvecs, .bvecs or .ivecs",
           header.first);
  }
  if (size < 8 || header.second == 0 || header.second > kMaxColumns)
    reject("its header claims %d dimensions, so it is not a bin file", header.second);
  format.start = 8;
  format.rows = header.first;
  format.columns = header.second;
  format.whole_rows = std::min(format.rows, (size - format.start) / format.row_bytes());
  // A truth file may hold a distance for each id, after all of the ids.
  const uint64_t declared = format.rows * format.row_bytes();
  const uint64_t held = size - format.start;
  format.distances_follow = format.kind == 'i' && format.width == 4 && held == 2 * declared;
  if (format.distances_follow && held > 0 && (part == Part::ids || holds_int64(file, format))) {
    reject(
        "it has 8 bytes for each number, as int64 has, and an .ibin holds int32: save it with "
        "astype('int32'), or as a .npy");
  }
  if (const uint64_t count = format.rows * format.columns; held < declared && held % count == 0)
    format.fitting_width = held / count;
  if (held > declared && !format.distances_follow) {
    reject(
        "its header declares %d rows of %d, which is %d bytes, but %d follow: is the extension "
        "right for its type of number?",
        format.rows, format.columns, declared, held);
  }
  return format;
}

FileFormat npy_format(std::istream& file, uint64_t size, Part part) {
  const std::string lead = read_at(file, 0, 8);
  if (lead.size() < 8 || !lead.starts_with(kNpyMagic))
    reject("it does not start as a NumPy file does");
  if (lead[6] < 1 || lead[6] > 3)
    reject("it is NumPy format %d, and formats 1 to 3 are known", lead[6]);
  const size_t length_bytes = lead[6] == 1 ? 2 : 4;
  const uint64_t length = little_endian(read_at(file, 8, length_bytes));
  FileFormat format{.start = 8 + length_bytes + length};
  constexpr uint64_t kLongestHeader = 4096;
  if (format.start > size) reject("it is cut inside its header");
  const std::string text = read_at(file, 8 + length_bytes, std::min(length, kLongestHeader));

  std::smatch type;
  if (!std::regex_search(text, type, std::regex(R"('descr':\s*'([<>|=])([fiub])([1248])')"))) {
    reject(
        "it holds objects, records or another type that is not a plain number: save it with "
        "astype('float32')");
  }
  format.big_endian = type[1] == ">";
  format.kind = type.str(2)[0];
  format.width = std::stoul(type[3]);
  std::smatch order;
  if (!std::regex_search(text, order, std::regex(R"('fortran_order':\s*(True|False))")))
    reject("its header does not say whether it is in Fortran order");
  format.by_column = order[1] == "True";

  std::smatch shape;
  if (!std::regex_search(text, shape, std::regex(R"('shape':\s*\(([^)]*)\))")))
    reject("its header has no shape");
  std::vector<uint64_t> sizes;
  const std::string axes = shape[1];
  for (const std::string_view axis :
       absl::StrSplit(axes, absl::ByAnyChar(", L"), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(axis, &sizes.emplace_back()))
      reject("its shape (%s) is not a list of sizes", axes);
  }
  if (part == Part::ids && sizes.size() == 1) sizes.push_back(1);
  if (sizes.empty() || sizes.size() > 2 || sizes.back() == 0 || sizes.back() > kMaxColumns) {
    reject("its shape is (%s): it must be (rows, dimension), or (dimension,) for one vector", axes);
  }
  format.rows = sizes.size() == 2 ? sizes[0] : 1;
  format.columns = sizes.back();
  format.whole_rows = std::min(format.rows, (size - format.start) / format.row_bytes());
  if (format.by_column && format.whole_rows < format.rows)
    reject("it is cut, and in Fortran order no row of it is whole");
  const uint64_t end = format.start + format.whole_rows * format.row_bytes();
  if (format.whole_rows < format.rows || end == size) return format;
  if (read_at(file, end, kNpyMagic.size()) == kNpyMagic) {
    reject("a second array follows its first, of shape (%s): concatenate them, and save that",
           axes);
  }
  reject(
      "%d bytes follow its array of shape (%s), so its header does not describe it: save it again",
      size - end, axes);
}

}  // namespace

FileFormat read_format(std::istream& file, uint64_t size, const std::string& extension, Part part) {
  if (size == 0) reject("it is empty");
  const std::string lead = read_at(file, 0, 8);
  if (lead.starts_with("\x1f\x8b\x08") && (extension == ".gz" || !Header(file, size, 4).fits_bin)) {
    reject("it is still compressed: unpack it with gunzip first");
  }
  if (lead == "\x89HDF\r\n\x1a\n") reject("it is an HDF5 file: rename it to .hdf5");
  if (extension == ".npz") reject("it is an archive of arrays: save one of them with numpy.save");
  if (extension == ".npy" || lead.starts_with(kNpyMagic)) return npy_format(file, size, part);
  const std::map<std::string, FileFormat> types{
      {".fvecs", {'f', 4}}, {".bvecs", {'u', 1}}, {".ivecs", {'i', 4}}, {".fbin", {'f', 4}},
      {".u8bin", {'u', 1}}, {".i8bin", {'i', 1}}, {".ibin", {'i', 4}}};
  const auto type = types.find(extension);
  if (type == types.end()) {
    reject(
        "the extension \"%s\" is not one of .fvecs, .bvecs, .ivecs, .fbin, .u8bin, .i8bin, .ibin, "
        ".npy, .hdf5 and .h5",
        extension);
  }
  const FileFormat format = extension.ends_with("vecs")
                                ? vecs_format(file, size, type->second)
                                : bin_format(file, size, type->second, part);
  check_kind(file, format, part);
  return format;
}

}  // namespace faiss_aps::cli
