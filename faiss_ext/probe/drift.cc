#include "faiss_ext/probe/drift.h"

#include <algorithm>
#include <cmath>

namespace faiss_aps::probe {
namespace {

// In standard deviations. Shifts below the slack are ignored. A shift of 1 is noticed within 45
// queries, and a steady stream raises a false alarm about once in ten million.
constexpr float kSlack = 0.3F;
constexpr float kAlarm = 30;
// One odd query must not count for many.
constexpr float kMostStep = 3;

}  // namespace

bool Drift::add(const Signature& signature, const Signature& spread) {
  const bool forming = seen < 4 * kSettled;
  if (forming) ++seen;
  bool moved = false;
  for (size_t i = 0; i < signature.size(); ++i) {
    const float away = signature[i] - reference[i];
    if (forming) {
      reference[i] += away / static_cast<float>(seen);
      squares[i] += away * (signature[i] - reference[i]);
    }
    if (seen <= kSettled) continue;
    const float step =
        std::clamp(away / std::max(spread[i], std::sqrt(squares[i] / static_cast<float>(seen))),
                   -kMostStep, kMostStep);
    above[i] = std::max(0.0F, above[i] + step - kSlack);
    below[i] = std::max(0.0F, below[i] - step - kSlack);
    moved = moved || std::max(above[i], below[i]) > kAlarm;
  }
  return moved;
}

bool Drift::resembles(const Signature& other, const Signature& spread) const {
  for (size_t i = 0; i < other.size(); ++i) {
    if (std::abs(reference[i] - other[i]) > kSlack * spread[i]) return false;
  }
  return true;
}

}  // namespace faiss_aps::probe
