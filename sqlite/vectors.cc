#include "sqlite/vectors.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <nlohmann/json.hpp>
#include <numeric>

#include "api/limits.h"
#include "sqlite/error.h"

namespace faiss_aps::sqlite {
namespace {

static_assert(std::endian::native == std::endian::little, "blobs are little-endian");

// In doubles, where the square of any float fits.
double length(std::span<const float> vector) {
  return std::sqrt(std::transform_reduce(vector.begin(), vector.end(), 0.0, std::plus(),
                                         [](double x) { return x * x; }));
}

[[noreturn]] void refuse_number(double number, size_t position) {
  refuse("the vector holds %g at position %d, and must be finite and shorter than %g", number,
         position, kMaxLength);
}

void check_length(std::span<const float> vector) {
  if (length(vector) < kMaxLength) return;
  const auto worst = std::ranges::max_element(
      vector, {}, [](float x) { return std::isnan(x) ? INFINITY : std::abs(x); });
  refuse_number(*worst, worst - vector.begin());
}

}  // namespace

void parse_blob(std::string_view bytes, std::span<float> out) {
  if (bytes.size() != out.size_bytes()) {
    const char* hint = "";
    if (bytes.size() == 2 * out.size_bytes()) hint = ". If it is float64, convert it";
    if (2 * bytes.size() == out.size_bytes()) hint = ". If it is float16, convert it";
    if (bytes.starts_with('[') && bytes.ends_with(']')) hint = ". If it is JSON, pass it as text";
    refuse("the blob has %d bytes, and dim=%d needs %d, as float32%s", bytes.size(), out.size(),
           out.size_bytes(), hint);
  }
  std::memcpy(out.data(), bytes.data(), bytes.size());
  check_length(out);
}

void parse_json(std::string_view text, std::span<float> out) {
  nlohmann::json array;
  try {
    array = nlohmann::json::parse(text);
  } catch (const nlohmann::json::parse_error& error) {
    // Its own message may end in half a character, which hosts cannot decode.
    refuse("the text is not a JSON array such as '[0.5, -1, 2e-3]': it goes wrong at byte %d",
           error.byte);
  } catch (const nlohmann::json::out_of_range&) {
    refuse("the JSON array holds a number that is too large");
  }
  if (!array.is_array()) refuse("the text is a JSON %s, and must be an array", array.type_name());
  const auto odd = std::ranges::find_if_not(array, &nlohmann::json::is_number);
  if (odd != array.end()) {
    refuse("the JSON array holds %s at position %d, and must hold only numbers", odd->type_name(),
           odd - array.begin());
  }
  if (array.size() != out.size())
    refuse("the JSON array has %d numbers, and dim=%d needs as many", array.size(), out.size());
  for (size_t i = 0; i < out.size(); ++i) {
    const auto number = array[i].get<double>();
    if (!(std::abs(number) < kMaxLength)) refuse_number(number, i);
    out[i] = static_cast<float>(number);
  }
  check_length(out);
}

void normalise(std::span<float> vector) {
  const double before = length(vector);
  if (before == 0) return;
  const double scale = 1 / before;
  for (float& x : vector) x = static_cast<float>(x * scale);
}

void check_fits_index(std::span<const float> vector, const Options& options) {
  if (!options.has_float16 || options.metric == Metric::cosine) return;
  const auto large =
      std::ranges::find_if(vector, [](float x) { return std::abs(x) > kMaxResidualHalf; });
  if (large == vector.end()) return;
  refuse("the vector holds %g at position %d, and SQfp16 holds at most %g. Scale it, or use SQ8",
         *large, large - vector.begin(), kMaxResidualHalf);
}

void fit_to_index(std::span<float> vector, const Options& options) {
  if (options.metric == Metric::cosine) normalise(vector);
  if (!options.has_float16) return;
  for (float& x : vector) x = std::clamp(x, -kMaxResidualHalf, kMaxResidualHalf);
}

}  // namespace faiss_aps::sqlite
