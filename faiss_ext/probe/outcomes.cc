#include "faiss_ext/probe/outcomes.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "faiss_ext/probe/results.h"

namespace faiss_aps::probe {
namespace {

constexpr int kEpsilonBits = 5;
constexpr int kEpsilonCodes = 1 << kEpsilonBits;
constexpr int kThresholdCodes = 1 << 11;
constexpr float kMinThreshold = -26;
constexpr float kThresholdStep = 1.0F / 64;
constexpr float kMinEpsilon = 0.25F;
constexpr float kEpsilonStep = (kSureEpsilon - kMinEpsilon) / (kEpsilonCodes - 1);

// The part of what a goal lets go that estimates may lose; lists get the rest. Far out in the tail,
// re-ranking yet more candidates costs more than it gives.
double estimates_part(double share, double allowed) {
  return std::min(std::max(share, 0.25), share + 0.0004 / allowed);
}

// Threshold code 0 stands for every list.
Setting unpack(int threshold, int epsilon) {
  return {
      threshold == 0 ? -kInfinity : kMinThreshold + kThresholdStep * static_cast<float>(threshold),
      kMinEpsilon + kEpsilonStep * static_cast<float>(epsilon)};
}

// Calls visit(found, count) for each of the last `queries`.
template <class Visit>
void for_each_query(const Outcomes& outcomes, RequiredThreshold setting, size_t queries,
                    Visit visit) {
  const RequiredThreshold threshold = setting & ~(kEpsilonCodes - 1);
  const RequiredThreshold epsilon = setting & (kEpsilonCodes - 1);
  const RequiredThreshold* end = outcomes.required.data() + outcomes.required.size();
  for (const uint8_t count : outcomes.counts | std::views::reverse | std::views::take(queries)) {
    uint16_t found = 0;
    for (const RequiredThreshold requirement : std::span(end - count, count)) {
      found += static_cast<uint16_t>(requirement >= threshold) &
               static_cast<uint16_t>((requirement & (kEpsilonCodes - 1)) <= epsilon);
    }
    visit(found, count);
    end -= count;
  }
}

}  // namespace

RequiredThreshold pack_required(Setting setting) {
  constexpr float kRounding = 1e-3F;  // so that a setting that was unpacked packs to the same
  const float threshold =
      std::floor((setting.threshold - kMinThreshold) / kThresholdStep + kRounding);
  const float epsilon = std::ceil((setting.epsilon - kMinEpsilon) / kEpsilonStep - kRounding);
  return static_cast<int>(std::fmin(std::fmax(threshold, 0.0F), kThresholdCodes - 1.0F))
             << kEpsilonBits |
         static_cast<int>(std::fmin(std::fmax(epsilon, 0.0F), kEpsilonCodes - 1.0F));
}

void Outcomes::add(std::span<const RequiredThreshold> query) {
  const size_t count = std::min(query.size(), kMaxNeeds);
  if (count == 0) return;
  const size_t first = required.size();
  required.resize(first + count);
  for (size_t i = 0; i < count; ++i)
    required[first + i] = query[(2 * i + 1) * query.size() / (2 * count)];
  counts.push_back(count);
}

void Outcomes::keep_last(size_t queries) {
  const auto kept = counts.end() - static_cast<ptrdiff_t>(std::min(queries, size()));
  required.erase(required.begin(),
                 required.begin() + std::accumulate(counts.begin(), kept, ptrdiff_t{0}));
  counts.erase(counts.begin(), kept);
}

SampleMean Outcomes::recall(Setting setting, size_t queries) const {
  Mean recall;
  for_each_query(*this, pack_required(setting), queries,
                 [&](double found, double count) { recall.add(found / count); });
  return recall.estimate();
}

Setting Outcomes::solve(Goal goal, size_t k, double margin, double estimate_share) const {
  // A query reaches the target if it misses no more than this share. k = 0 is a range search.
  constexpr double kRounding = 1e-6;
  const auto wanted = static_cast<double>(k);
  const double may_miss =
      k == 0 ? 1.0 - goal.target : 1 - std::ceil(wanted * (goal.target - kRounding)) / wanted;

  // Whether the setting loses no more than the goal lets go, or than the estimates' part of that.
  const auto suffices = [&](int threshold, int epsilon, bool estimates_only) {
    Mean recall;
    Mean reached;
    for_each_query(*this, threshold << kEpsilonBits | epsilon, size(),
                   [&](double found, double count) {
                     recall.add(found / count);
                     reached.add(count - found <= (may_miss + kRounding) * count ? 1 : 0);
                   });
    const auto holds = [&](SampleMean estimate, double promised) {
      const double allowed = 1 - promised;
      return estimates_only ? 1 - estimate.mean <= allowed * estimates_part(estimate_share, allowed)
                            : 1 - estimate.mean + margin * estimate.error <= allowed;
    };
    return holds(recall.estimate(), goal.target) && holds(reached.estimate(), goal.confidence);
  };
  const auto first_false = [](int end, auto test) {
    const auto codes = std::views::iota(0, end);
    return static_cast<int>(std::ranges::partition_point(codes, test) - codes.begin());
  };
  const int epsilon =
      first_false(kEpsilonCodes - 1, [&](int code) { return !suffices(0, code, true); });
  const int threshold = first_false(kThresholdCodes - 1,
                                    [&](int code) { return suffices(code + 1, epsilon, false); });
  return unpack(threshold, epsilon);
}

}  // namespace faiss_aps::probe
