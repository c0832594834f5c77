#include "faiss_ext/recall/imputation.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "faiss_ext/scan/router.h"
#include "faiss_ext/scan/selection.h"

namespace faiss_aps {

using faiss::idx_t;

// Finds the donors with the nearest codes, for vectors that are all `older` than the query, or not.
class Imputer::DonorSearch {
 public:
  DonorSearch(std::span<const Donor> donors, size_t d, bool older)
      : donors_(donors.begin(), donors.end()),
        d_(d),
        rows_(rows_of(donors, d)),
        router_(rows_.data(), donors.size(), d) {
    // In a stream that drifts, errors change with time. So a donor from the other side of the query
    // counts as farther, by this factor on its squared distance.
    constexpr float kOtherSide = 2;
    for (const Donor& donor : donors) factors_.push_back(donor.older == older ? 1 : kOtherSide);
  }

  // Where codes are equal, each `turn` takes other donors.
  const Donor& donor(size_t j, size_t turn) const { return donors_[(j + turn) % donors_.size()]; }

  // The distance and the number j of each of the few nearest. It lasts until the next call.
  std::span<std::pair<float, size_t>> nearest(const float* decoded, size_t turn) {
    constexpr size_t kFew = 6;
    constexpr size_t kEstimated = kFew + 2;  // Estimates can swap near ties.
    const std::span<float> keys = router_.distances(decoded, scratch_);
    std::ranges::transform(keys, factors_, keys.begin(), std::multiplies());
    const size_t count = donors_.size();
    const size_t first = turn % count;
    near_.clear();
    for (const size_t at : selection_.unsorted(keys, kEstimated, probe::kInfinity)) {
      near_.emplace_back(factors_[at] * scan::squared_distance(decoded, &rows_[at * d_], d_),
                         at < first ? at + count - first : at - first);
    }
    if (near_.empty()) near_.emplace_back(0, 0);  // Every distance has overflowed.
    std::ranges::sort(near_);
    return std::span(near_).first(std::min(kFew, near_.size()));
  }

 private:
  static std::vector<float> rows_of(std::span<const Donor> donors, size_t d) {
    std::vector<float> rows;
    rows.reserve(donors.size() * d);
    for (const Donor& donor : donors) rows.insert(rows.end(), donor.decoded, donor.decoded + d);
    return rows;
  }

  std::vector<Donor> donors_;
  size_t d_;
  std::vector<float> rows_;
  scan::Router router_;
  std::vector<float> factors_;
  scan::Router::Scratch scratch_;
  scan::Selection selection_;
  std::vector<std::pair<float, size_t>> near_;
};

Imputer::Imputer(const StandingQueries& standing, const CodedIndex& index)
    : queries_(standing.state().queries),
      index_(index),
      d_(index.store.centroids().d()),
      decoded_(queries_.size() * d_),
      errors_(queries_.size() * d_) {
  std::vector<idx_t> ids;
  for (const StandingQuery& query : queries_) {
    ids.push_back(query.source);
    ids.insert(ids.end(), query.unmet.ids.begin(), query.unmet.ids.end());
  }
  places_ = faiss_aps::locate(index.store, ids);
  for (size_t i = 0; i < queries_.size(); ++i) {
    standing.get(queries_[i], &errors_[i * d_]);
    standing.get(queries_[i], &decoded_[i * d_]);
    if (const auto position = source(i)) decode(*position, &decoded_[i * d_]);
  }
  std::ranges::transform(errors_, decoded_, errors_.begin(), std::minus());
}

std::optional<Position> Imputer::locate(idx_t id) const {
  const auto place = places_.find(id);
  return place != places_.end() ? std::optional(place->second) : std::nullopt;
}

void Imputer::decode(Position position, float* out) const {
  index_.store.copy_vector(position, out);
}

float Imputer::distance(const float* query, const float* x) const {
  return distance_between(query, x, d_, index_.store.centroids().by_direction());
}

// The nearest of the older sources, and the nearest of the younger, as the two may be unlike.
std::vector<Imputer::Donor> Imputer::sources_near(size_t i, const float* query) const {
  constexpr ptrdiff_t kEach = 16;
  std::vector<Donor> donors;
  for (const auto& [first, end] : {std::pair<size_t, size_t>{0, i}, {i + 1, queries_.size()}}) {
    const ptrdiff_t kept = std::ssize(donors);
    for (size_t j = first; j < end; ++j)
      donors.push_back(
          {&decoded_[j * d_], distance(query, &decoded_[j * d_]), 0, &errors_[j * d_], j < i});
    const auto last = donors.begin() + std::min(kept + kEach, std::ssize(donors));
    std::ranges::nth_element(donors.begin() + kept, last, donors.end(), {}, &Donor::code_distance);
    donors.erase(last, donors.end());
  }
  return donors;
}

std::vector<Imputer::Trend> Imputer::trends_among(std::span<const Donor> sources) const {
  std::vector<Trend> trends(d_);
  for (size_t column = 0; column < d_; ++column) {
    double sum = 0;
    for (const Donor& source : sources) sum += source.decoded[column];
    for (const Donor& source : sources) {
      const double offset = source.decoded[column] - sum / static_cast<double>(sources.size());
      trends[column].variation += offset * offset;
      trends[column].covariation += offset * source.error[column];
    }
  }
  return trends;
}

// An error depends on where the code lies, and on how good it makes the vector look: the best
// codes are partly the luckiest. So of the few nearest donors it takes the one with the closest
// distance.
float Imputer::impute(const float* query, const float* decoded, DonorSearch& donors,
                      std::span<const Trend> trends, size_t turn) const {
  const auto donor = [&](size_t j) -> const Donor& { return donors.donor(j, turn); };
  const auto few = donors.nearest(decoded, turn);
  const float code_distance = distance(query, decoded);
  for (auto& [gap, j] : few) gap = std::abs(donor(j).code_distance - code_distance);
  std::ranges::sort(few);

  const auto key_by = [&](const Donor& from) {
    if (from.error == nullptr) return from.true_distance + (code_distance - from.code_distance);
    std::vector<float> x(d_);
    // Errors have a trend, most of all where codes clip, so the donor's is moved along it to this
    // code. The square of the step damps a step that goes far beyond the sources.
    for (size_t column = 0; column < d_; ++column) {
      const auto [variation, covariation] = trends[column];
      const double step = decoded[column] - from.decoded[column];
      const double shift = step == 0 ? 0 : step * covariation / (variation + step * step);
      x[column] = decoded[column] + from.error[column] + static_cast<float>(shift);
    }
    return distance(query, x.data());
  };
  // Ties count as hits, so two vectors with one code and one donor must not tie, unless the donors
  // show that such vectors are copies. Each is moved a little, by a share unrelated to its rank.
  constexpr size_t kShuffle = 7919;
  constexpr size_t kShares = 1009;
  constexpr float kNudge = 1e-5F;
  return std::lerp(key_by(donor(few.front().second)), key_by(donor(few.back().second)),
                   kNudge * static_cast<float>((turn + 1) * kShuffle % kShares));
}

Neighbours Imputer::complete(size_t i, const float* query,
                             std::span<const std::pair<float, Position>> best) const {
  const Neighbours& met = queries_[i].met;
  const Neighbours& unmet = queries_[i].unmet;
  Neighbours all = met;
  all.horizon = probe::kInfinity;
  std::vector<Donor> donors = sources_near(i, query);
  DonorSearch sources(donors, d_, false);
  const std::vector<Trend> trends = trends_among(donors);
  std::vector<float> decoded((best.size() + 1) * d_);
  float* next = decoded.data();
  for (const auto& [code_distance, position] : best) {
    const idx_t id = index_.store.id_at(position);
    const auto known = std::ranges::find(met.ids, id);
    if (known == met.ids.end() && std::ranges::find(unmet.ids, id) != unmet.ids.end()) continue;
    decode(position, next);
    float true_distance = 0;
    if (known != met.ids.end()) {
      true_distance = met.distances[known - met.ids.begin()];
    } else {
      // It was met and not kept, so it lies beyond the horizon.
      true_distance = impute(query, next, sources, trends, donors.size());
      if (std::isfinite(met.horizon))
        true_distance = met.horizon + std::abs(true_distance - met.horizon);
      all.offer(true_distance, id);
    }
    donors.push_back({next, distance(query, next), true_distance, nullptr});
    next += d_;
  }
  if (unmet.ids.empty()) return all;
  DonorSearch any(donors, d_, true);
  for (size_t turn = 0; turn < unmet.ids.size(); ++turn) {
    const auto position = locate(unmet.ids[turn]);
    if (!position) continue;
    decode(*position, next);
    all.offer(impute(query, next, any, trends, turn), unmet.ids[turn]);
  }
  return all;
}

}  // namespace faiss_aps
