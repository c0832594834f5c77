#include "faiss_ext/recall/kind.h"

#include <absl/crc/crc32c.h>

#include <algorithm>
#include <cmath>

namespace faiss_aps::probe {
namespace {

// Classes of filter share and of range size are this factor apart.
constexpr double kClassRatio = 8;

int size_class(double size) {
  return static_cast<int>(std::lround(std::log(size) / std::log(kClassRatio)));
}

}  // namespace

uint32_t label_code(std::string_view label) {
  return label.empty() ? 0 : std::max(1U, static_cast<uint32_t>(absl::ComputeCrc32c(label)));
}

Kind Kind::of(uint32_t label, Wanted wanted, size_t found, Selectivity selectivity) {
  Kind kind{.label = label, .k = wanted.is_range() ? 0 : wanted.k};
  // A range search has found about half of its answers at the first decision.
  double size = wanted.is_range()
                    ? std::pow(kClassRatio, size_class(2.0 * static_cast<double>(found) + 1))
                    : static_cast<double>(wanted.k);
  if (selectivity.passed < selectivity.tested) {
    // A filter that keeps a share s acts like k / s.
    const int rarity = size_class(static_cast<double>(selectivity.tested) /
                                  static_cast<double>(selectivity.passed + 1));
    size *= std::max(1.5, std::pow(kClassRatio, rarity));
    kind.filter = 2 + 2 * rarity + static_cast<int>(selectivity.clumped);
    kind.filter_name = selectivity.name;
  } else if (selectivity.tested > 0) {
    kind.filter = 1;
  }
  kind.resembles = static_cast<size_t>(std::ceil(size));
  return kind;
}

}  // namespace faiss_aps::probe
