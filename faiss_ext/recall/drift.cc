#include "faiss_ext/recall/drift.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace faiss_aps::probe {
namespace {

// Each limit is the chi-squared quantile that steady traffic passes once in 300,000 queries. A
// shift of two standard deviations is seen within 15 queries, and one of 0.3 within 400.
struct Speed {
  float queries;
  float limit;
};
constexpr std::array<Speed, 3> kSpeeds{{{8, 40}, {64, 32}, {512, 25}}};

// Nine queries for each number of the signature give a covariance that can be inverted.
constexpr size_t kMinReference = 64;

// Traffic that changes sooner than this would never get out of its audits.
constexpr size_t kBrief = 512;

}  // namespace

bool Drift::add(const Signature& signature) {
  if (reference.count >= kMinReference) {
    const float now = excess(signature);
    if (now > burstiness) {
      const bool brief = reference.count < kBrief;
      const bool restless = brief && was_brief_;
      *this = {};
      was_brief_ = brief;
      if (restless) burstiness = kInfinity;
      return true;
    }
    if (reference.count >= kBrief) peak_ = std::max(peak_, now);
    if ((added_ + kMinReference) % (2 * kBrief) == 0) {
      constexpr float kRoom = 1.5F;  // The peak of steady traffic is about two thirds.
      burstiness = std::clamp(kRoom * std::exchange(peak_, 0), 1.0F, burstiness);
    }
  }
  if (reference.count < kReference) reference.add(signature);
  return false;
}

// The largest squared distance of an average from the reference, over its limit.
float Drift::excess(const Signature& signature) {
  if (added_++ % kMinReference == 0) whitening_ = Whitening(reference);
  const Signature white = whitening_(signature);
  constexpr float kFarthest = 4;  // One odd query must not count for many.
  const float scale = kFarthest / std::max(kFarthest, std::sqrt(dot(white, white)));
  float most = 0;
  for (size_t s = 0; s < kSpeeds.size(); ++s) {
    const auto [queries, limit] = kSpeeds[s];
    Signature& average = averages_[s];
    for (size_t i = 0; i < white.size(); ++i)
      average[i] += (scale * white[i] - average[i]) / queries;
    const float variance = 1 / (2 * queries - 1) + 1 / static_cast<float>(reference.count);
    most = std::max(most, dot(average, average) / (variance * limit));
  }
  return most;
}

}  // namespace faiss_aps::probe
