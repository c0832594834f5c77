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
constexpr float kThresholdStep = 1.0F / 64;
constexpr float kMinEpsilon = 0.25F;
constexpr float kEpsilonStep = (kSureEpsilon - kMinEpsilon) / (kEpsilonCodes - 1);

// The part of what a goal lets go that estimates may lose; lists get the rest. Far out in the tail,
// confirming yet more candidates costs more than it gives.
double estimates_part(double share, double allowed) {
  return std::min(std::max(share, 0.25), share + 0.0004 / allowed);
}

Setting unpack(int threshold, int epsilon) {
  return {kMinThreshold + kThresholdStep * static_cast<float>(threshold),
          kMinEpsilon + kEpsilonStep * static_cast<float>(epsilon)};
}

// What one query misses under a setting, of `count` answers.
struct Misses {
  float count;
  float seen;
  float unseen = 0;  // as many more...
  float chance = 0;  // ...with this probability

  float recall() const { return 1 - (seen + chance * unseen) / count; }

  // The chance that no more than this share is missed. Unseen answers of a query that has failed
  // already stand for those of another.
  float within(float share) const {
    const float most = share * count;
    const bool fails = seen > most;
    return (fails ? 0.0F : 1.0F) - ((fails ? 0 : seen) + unseen > most ? chance : 0);
  }
};

// Calls visit(Misses) for each of the last `queries`, oldest first.
template <class Visit>
void for_each_query(const Outcomes& outcomes, RequiredThreshold setting, size_t queries,
                    Visit visit) {
  const RequiredThreshold threshold = setting & ~(kEpsilonCodes - 1);
  const RequiredThreshold epsilon = setting & (kEpsilonCodes - 1);
  const float stop = unpack(threshold >> kEpsilonBits, 0).threshold;
  const size_t first = outcomes.size() - std::min(queries, outcomes.size());
  const auto counts = std::span(outcomes.counts).subspan(first);
  const RequiredThreshold* next = outcomes.required.data() + outcomes.required.size();
  next -= first == 0 ? outcomes.required.size()
                     : std::accumulate(counts.begin(), counts.end(), size_t{0});
  for (size_t i = first; const uint8_t count : counts) {
    uint16_t found = 0;
    for (const RequiredThreshold one : std::span(next, count)) {
      found += static_cast<uint16_t>(one >= threshold) &
               static_cast<uint16_t>((one & (kEpsilonCodes - 1)) <= epsilon);
    }
    Misses misses{static_cast<float>(count), static_cast<float>(count - found)};
    if (threshold > 0 && !outcomes.depths.empty()) {
      const float deeper = outcomes.depths[i] - stop;
      misses.unseen = outcomes.latest[i];
      misses.chance = outcomes.beyond[i] * (deeper > 0 ? std::exp2(-deeper / kBand) : 1);
    }
    visit(misses);
    next += count;
    ++i;
  }
}

// The mean recall under a setting and, if the goal asks, the share of queries that reach its
// target.
std::pair<SampleMean, SampleMean> measure(const Outcomes& outcomes, RequiredThreshold setting,
                                          Goal goal, size_t k) {
  // A query reaches the target if it misses no more than this share. k = 0 is a range search.
  constexpr double kRounding = 1e-6;
  const auto wanted = static_cast<double>(k);
  const double may_miss =
      k == 0 ? 1.0 - goal.target : 1 - std::ceil(wanted * (goal.target - kRounding)) / wanted;
  Mean recall;
  Mean reached;
  for_each_query(outcomes, setting, outcomes.size(), [&](Misses misses) {
    recall.add(misses.recall());
    if (goal.confidence > 0) reached.add(misses.within(static_cast<float>(may_miss + kRounding)));
  });
  return {recall.estimate(), reached.estimate()};
}

int first_false(int end, absl::FunctionRef<bool(int)> test) {
  const auto codes = std::views::iota(0, end);
  return static_cast<int>(std::ranges::partition_point(codes, test) - codes.begin());
}

template <class T>
void keep_end(std::vector<T>& values, size_t count) {
  values.erase(values.begin(),
               values.end() - static_cast<ptrdiff_t>(std::min(count, values.size())));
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

void Outcomes::add(std::span<const RequiredThreshold> query, Reach reach) {
  if (query.empty()) return;
  reserve_sparingly(required, std::min(query.size(), kMaxNeeds));
  reserve_sparingly(depths, 1);
  reserve_sparingly(beyond, 1);
  add(query);
  const auto own = std::span(required).last(counts.back());
  // What the replay failed to find, the search found at its own threshold.
  std::ranges::replace(own, RequiredThreshold{0}, pack_required({reach.threshold, 0}));
  const RequiredThreshold band = pack_required({reach.band, 0});
  latest.push_back(std::ranges::count_if(own, [&](RequiredThreshold one) { return one < band; }));
  depths.push_back(reach.threshold);
  beyond.push_back(reach.beyond);
}

size_t Outcomes::bytes() const {
  return sizeof(RequiredThreshold) * required.capacity() + counts.capacity() + latest.capacity() +
         sizeof(float) * (depths.capacity() + beyond.capacity());
}

void Outcomes::keep_last(size_t queries) {
  keep_end(counts, queries);
  keep_end(depths, queries);
  keep_end(beyond, queries);
  keep_end(latest, queries);
  keep_end(required, std::accumulate(counts.begin(), counts.end(), size_t{0}));
}

Outcomes Outcomes::where(absl::FunctionRef<bool(size_t)> test) const {
  Outcomes some;
  auto next = required.begin();
  for (size_t i = 0; i < size(); next += counts[i++]) {
    if (!test(i)) continue;
    some.required.insert(some.required.end(), next, next + counts[i]);
    some.counts.push_back(counts[i]);
    if (depths.empty()) continue;
    some.depths.push_back(depths[i]);
    some.beyond.push_back(beyond[i]);
    some.latest.push_back(latest[i]);
  }
  return some;
}

std::vector<float> Outcomes::recalls(Setting setting) const {
  std::vector<float> all;
  for_each_query(*this, pack_required(setting), size(),
                 [&](Misses misses) { all.push_back(misses.recall()); });
  return all;
}

SampleMean Outcomes::recall(Setting setting, size_t queries) const {
  Mean recall;
  for_each_query(*this, pack_required(setting), queries,
                 [&](Misses misses) { recall.add(misses.recall()); });
  return recall.estimate();
}

Setting Outcomes::solve(Goal goal, size_t k, double margin, double estimate_share) const {
  const auto fits = [&](SampleMean estimate, double promised) {
    return 1 - estimate.mean <= (1 - promised) * estimates_part(estimate_share, 1 - promised);
  };
  const int code = first_false(kEpsilonCodes - 1, [&](int epsilon) {
    const auto [recall, reached] = measure(*this, epsilon, goal, k);
    return !fits(recall, goal.target) || (goal.confidence > 0 && !fits(reached, goal.confidence));
  });
  const float epsilon = unpack(0, code).epsilon;
  return {solve_threshold(goal, k, margin, epsilon), epsilon};
}

float Outcomes::solve_threshold(Goal goal, size_t k, double margin, float epsilon) const {
  // One neighbour in a thousand is never seen. The mean has room for that, but a confidence has
  // none, and a query that may miss few neighbours can fail by it.
  const double may_miss = std::floor(static_cast<double>(k) * (1.0001 - goal.target));
  const double confidence = goal.confidence + 0.1 * (1 - goal.confidence) / (1 + may_miss);
  const RequiredThreshold strictest = pack_required({kMinThreshold, epsilon});
  const int code = first_false(kThresholdCodes - 1, [&](int threshold) {
    const auto [recall, reached] =
        measure(*this, (threshold + 1) << kEpsilonBits | strictest, goal, k);
    return recall.mean - margin * recall.error >= goal.target &&
           (goal.confidence == 0 || reached.mean - margin * reached.error >= confidence);
  });
  return unpack(code, 0).threshold;
}

}  // namespace faiss_aps::probe
