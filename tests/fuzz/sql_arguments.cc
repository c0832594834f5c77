// Fuzzes what SQL users type: the arguments of CREATE VIRTUAL TABLE, and vectors as text or blobs.
// Each is either refused with std::invalid_argument, or gives something that an index can take.
#include <absl/strings/str_split.h>

#include <cmath>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "sqlite/options.h"
#include "sqlite/vectors.h"
#include "tests/fuzz/require.h"

namespace faiss_aps::sqlite {
namespace {

double length(const std::vector<float>& x) {
  return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0, std::plus(),
                                      [](double a, double b) { return a * b; }));
}

// One argument on each line.
void try_options(std::string_view text) {
  const std::vector<std::string_view> arguments = absl::StrSplit(text, '\n');
  const Options options = parse_options(arguments);
  require(options.dim >= 1 && options.dim <= kMaxDimensions && options.threads >= 1);
  require(options.recall.value_or(1) > 0 && options.recall.value_or(1) <= 1);
  require(options.confidence.value_or(0) >= 0 && options.confidence.value_or(0) < 1);
  const std::string index = "index=" + options.index;
  const std::vector<std::string_view> again{"dim=1", index};
  require(options.index.starts_with("Maintain,IVF") && parse_options(again).index == options.index);
}

void try_vector(decltype(parse_blob) parse, std::string_view bytes, size_t dim) {
  std::vector<float> vector(dim, NAN);
  parse(bytes, vector);
  require(length(vector) < 2 * kMaxLength);
  normalise(vector);
  require(length(vector) == 0 || std::abs(length(vector) - 1) < 1e-4);
}

template <class Work>
void may_refuse(Work work) {
  try {
    work();
  } catch (const std::invalid_argument& error) {
    require(error.what()[0] != '\0');
  }
}

}  // namespace
}  // namespace faiss_aps::sqlite

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace faiss_aps::sqlite;
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  may_refuse([&] { try_options(input); });
  may_refuse([&] { try_vector(parse_json, input, 1 + std::ranges::count(input, ',')); });
  may_refuse([&] { try_vector(parse_json, input, 2); });
  may_refuse([&] { try_vector(parse_blob, input, std::max<size_t>(size / sizeof(float), 1)); });
  return 0;
}
