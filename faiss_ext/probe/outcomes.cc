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
constexpr int kLevelCodes = 1 << 11;
constexpr float kLeastLevel = -26;
constexpr float kLevelStep = 1.0F / 64;
constexpr float kLeastEpsilon = 0.25F;
constexpr float kEpsilonStep = (kSureEpsilon - kLeastEpsilon) / (kEpsilonCodes - 1);

// The part of what a goal lets go that estimates may lose; lists get the rest. Far out in the tail,
// confirming yet more candidates costs more than it gives.
double estimates_part(double share, double allowed) {
  return std::min(std::max(share, 0.25), share + 0.0004 / allowed);
}

// Level code 0 stands for every list.
Setting unpack(int level, int epsilon) {
  return {level == 0 ? -kInfinity : kLeastLevel + kLevelStep * static_cast<float>(level),
          kLeastEpsilon + kEpsilonStep * static_cast<float>(epsilon)};
}

// Calls visit(found, count) for each of the last `queries`.
template <class Visit>
void for_each_query(const Outcomes& outcomes, Need setting, size_t queries, Visit visit) {
  const Need level = setting & ~(kEpsilonCodes - 1);
  const Need epsilon = setting & (kEpsilonCodes - 1);
  const Need* end = outcomes.needs.data() + outcomes.needs.size();
  for (const uint8_t count : outcomes.counts | std::views::reverse | std::views::take(queries)) {
    uint16_t found = 0;
    for (const Need need : std::span(end - count, count)) {
      found += static_cast<uint16_t>(need >= level) &
               static_cast<uint16_t>((need & (kEpsilonCodes - 1)) <= epsilon);
    }
    visit(found, count);
    end -= count;
  }
}

}  // namespace

Need pack_need(Setting setting) {
  constexpr float kRounding = 1e-3F;  // so that a setting that was unpacked packs to the same
  const float level = std::floor((setting.level - kLeastLevel) / kLevelStep + kRounding);
  const float epsilon = std::ceil((setting.epsilon - kLeastEpsilon) / kEpsilonStep - kRounding);
  return static_cast<int>(std::fmin(std::fmax(level, 0.0F), kLevelCodes - 1.0F)) << kEpsilonBits |
         static_cast<int>(std::fmin(std::fmax(epsilon, 0.0F), kEpsilonCodes - 1.0F));
}

void Outcomes::add(std::span<const Need> query) {
  const size_t count = std::min(query.size(), kMostNeeds);
  if (count == 0) return;
  const size_t first = needs.size();
  needs.resize(first + count);
  for (size_t i = 0; i < count; ++i)
    needs[first + i] = query[(2 * i + 1) * query.size() / (2 * count)];
  counts.push_back(count);
}

void Outcomes::keep_last(size_t queries) {
  const auto kept = counts.end() - static_cast<ptrdiff_t>(std::min(queries, size()));
  needs.erase(needs.begin(), needs.begin() + std::accumulate(counts.begin(), kept, ptrdiff_t{0}));
  counts.erase(counts.begin(), kept);
}

Estimate Outcomes::recall(Setting setting, size_t queries) const {
  Mean recall;
  for_each_query(*this, pack_need(setting), queries,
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
  const auto suffices = [&](int level, int epsilon, bool estimates_only) {
    Mean recall;
    Mean reached;
    for_each_query(*this, level << kEpsilonBits | epsilon, size(), [&](double found, double count) {
      recall.add(found / count);
      reached.add(count - found <= (may_miss + kRounding) * count ? 1 : 0);
    });
    const auto holds = [&](Estimate estimate, double promised) {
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
  const int level =
      first_false(kLevelCodes - 1, [&](int code) { return suffices(code + 1, epsilon, false); });
  return unpack(level, epsilon);
}

}  // namespace faiss_aps::probe
