#include "faiss_ext/recall/drift.h"

#include <algorithm>
#include <cmath>

namespace faiss_aps::probe {
namespace {

// In standard deviations. Shifts below the slack are ignored.
struct Sensitivity {
  float slack;
  float alarm;
};
// A shift of 1 is noticed within 45 queries, and a steady stream raises a false alarm about once in
// ten million.
constexpr Sensitivity kAgainstQueries{0.3F, 30};
// Queries that are a quarter off the stored vectors can miss the target by 0.02, and are noticed
// within 400. A false alarm only brings audits sooner.
constexpr Sensitivity kAgainstCalibration{0.13F, 45};
constexpr size_t kSeenByCalibration = 16 * Drift::kSettled;
// One odd query must not count for many.
constexpr float kMaxStep = 3;

}  // namespace

Drift Drift::from(const Signature& reference) {
  return {.reference = reference, .seen = kSeenByCalibration};
}

bool Drift::add(const Signature& signature, const Signature& spread) {
  const bool forming = seen < 4 * kSettled;
  if (forming) ++seen;
  const auto [slack, alarm] = seen >= kSeenByCalibration ? kAgainstCalibration : kAgainstQueries;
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
                   -kMaxStep, kMaxStep);
    above[i] = std::max(0.0F, above[i] + step - slack);
    below[i] = std::max(0.0F, below[i] - step - slack);
    moved = moved || std::max(above[i], below[i]) > alarm;
  }
  return moved;
}

bool Drift::resembles(const Signature& other, const Signature& spread) const {
  constexpr float kChance = 0.2F;  // over two standard errors of kSettled signatures
  for (size_t i = 0; i < other.size(); ++i) {
    if (std::abs(reference[i] - other[i]) > kChance * spread[i]) return false;
  }
  return true;
}

}  // namespace faiss_aps::probe
