#include "maintenance/history.h"

#include <algorithm>
#include <utility>

namespace faiss_aps::maintenance {

void History::saw(const float* query, std::span<const Cell> cells, const probe::Frontier& frontier,
                  absl::FunctionRef<probe::Footprint()> footprint) {
  const MutexLock lock(mutex_);
  if (halves_[0].queries == kHalfWindow) halves_[1] = std::exchange(halves_[0], {});
  Half& half = halves_[0];
  half.counts.resize(storage_.ids.limit());
  ++half.queries;
  half.lists += frontier.lists;
  for (size_t rank = 0; rank < cells.size(); ++rank) {
    if (frontier.has(rank)) ++half.counts[storage_.ids.id(cells[rank].list)];
  }

  // Once it is full, the sample turns over about as fast as the window.
  constexpr size_t kOneIn = kHalfWindow / kSample;
  const size_t number = queries_++;
  if (sample_.size() == kSample && number % kOneIn != 0) return;
  PastQuery past{.point = {query, query + storage_.ivf.d}, .footprint = footprint()};
  if (storage_.store().centroids().by_direction())
    past.length = normalise(query, past.point.size(), past.point.data());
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

Snapshot History::snapshot() const {
  const std::span<const ListId> ids = storage_.ids.by_number();
  Snapshot out{.counts = std::vector<double>(ids.size())};
  const MutexLock lock(mutex_);
  out.sample = sample_;
  for (const Half& half : halves_) {
    for (size_t list = 0; list < ids.size(); ++list)
      out.counts[list] += ids[list] < half.counts.size() ? half.counts[ids[list]] : 0;
    out.queries += static_cast<double>(half.queries);
    out.lists_per_query += static_cast<double>(half.lists);
  }
  out.lists_per_query /= std::max(out.queries, 1.0);
  return out;
}

void History::follow(std::span<const ListId> ids, size_t first_new,
                     std::span<const AccessTransfer> transfers) {
  const MutexLock lock(mutex_);
  for (Half& half : halves_) {
    half.counts.resize(storage_.ids.limit());
    for (const ListId id : ids.subspan(first_new)) half.counts[id] = 0;
    for (const auto& [from, to, share] : transfers)
      half.counts[ids[to]] += static_cast<float>(share) * half.counts[ids[from]];
  }
}

}  // namespace faiss_aps::maintenance
