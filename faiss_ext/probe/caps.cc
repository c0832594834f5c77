#include "faiss_ext/probe/caps.h"

#include <cmath>
#include <utility>

#include "faiss_ext/probe/dimension.h"

namespace faiss_aps::probe {
namespace {

constexpr float kRowsPerOctave = 2;

}  // namespace

Caps::Caps(ProbeOptions options, size_t d) : options_(std::move(options)) {
  if (options_.fixed_dimension == 0) options_.fixed_dimension = static_cast<float>(d);
  const float largest = std::max(kMaxDimension, options_.fixed_dimension);
  rows_.resize(static_cast<size_t>(kRowsPerOctave * std::log2(largest)) + 2);
  for (size_t row = 0; row < rows_.size(); ++row) {
    const double dimension = std::exp2(static_cast<double>(row) / kRowsPerOctave);
    for (size_t i = 0; i < kSteps + 2; ++i) {
      const double t = std::min(1.0, 2.0 * static_cast<double>(i) / kSteps - 1);
      const double share = geometry().share(t, dimension);
      rows_[row].values[i] = std::fmax(static_cast<float>(std::log(share)), kMinLogShare);
    }
  }
}

Caps::Row Caps::log_shares(float dimension) const {
  const float at = kRowsPerOctave * std::log2(std::max(dimension, 1.0F));
  const size_t row = std::min(static_cast<size_t>(at), rows_.size() - 2);
  const float weight = at - static_cast<float>(row);
  Row mixed = rows_[row];
  for (size_t i = 0; i < mixed.values.size(); ++i) {
    mixed.values[i] += weight * (rows_[row + 1].values[i] - mixed.values[i]);
  }
  return mixed;
}

float Caps::dimension(const Results& results, float origin) const {
  if (options_.dimension == DimensionSource::fixed) return options_.fixed_dimension;
  return likely_dimension(results.held(), origin);
}

}  // namespace faiss_aps::probe
