#include "maintenance/history.h"

#include <algorithm>
#include <utility>


namespace faiss_aps::maintenance {

void History::saw(const float* query, std::span<const Cell> cells, const probe::Frontier& frontier,
                  absl::FunctionRef<probe::Footprint()> footprint) {
  const MutexLock lock(mutex_);
  if (halves_[0].queries == kHalfWindow) halves_[1] = std::exchange(halves_[0], {});
  Half& half = halves_[0];
  ++half.queries;
  half.lists += frontier.lists;
  for (size_t rank = 0; rank < cells.size(); ++rank) {
    if (!frontier.has(rank)) continue;
    if (cells[rank].list >= half.counts.size()) half.counts.resize(cells[rank].list + 1);
    ++half.counts[cells[rank].list];
  }

  // Once it is full, the sample turns over about as fast as the window.
  constexpr size_t kOneIn = kHalfWindow / kSample;
  const size_t number = queries_++;
  if (sample_.size() == kSample && number % kOneIn != 0) return;
  PastQuery past{.point = {query, query + d_}, .footprint = footprint()};
  if (by_direction_) past.length = normalise(query, d_, past.point.data());
  if (sample_.size() < kSample) {
    sample_.push_back(std::move(past));
  } else {
    sample_[number / kOneIn % kSample] = std::move(past);
  }
}

size_t History::queries() const {
  const MutexLock lock(mutex_);
  return queries_;
}

Snapshot History::snapshot(size_t lists) const {
  Snapshot out{.counts = std::vector<double>(lists)};
  const MutexLock lock(mutex_);
  out.sample = sample_;
  for (const Half& half : halves_) {
    for (size_t list = 0; list < std::min(lists, half.counts.size()); ++list)
      out.counts[list] += half.counts[list];
    out.queries += static_cast<double>(half.queries);
    out.lists_per_query += static_cast<double>(half.lists);
  }
  out.lists_per_query /= std::max(out.queries, 1.0);
  return out;
}

void History::follow(size_t lists, std::span<const Bequest> bequests,
                     std::span<const uint32_t> dropped) {
  const MutexLock lock(mutex_);
  for (Half& half : halves_) {
    half.counts.resize(lists + dropped.size());
    for (const auto& [from, to, share] : bequests)
      half.counts[to] += static_cast<float>(share) * half.counts[from];
    for (const uint32_t list : dropped) swap_erase(half.counts, list);
  }
}

}  // namespace faiss_aps::maintenance
