#include "faiss_ext/search/candidates.h"

#include <algorithm>
#include <utility>

#include "faiss_ext/scan/detail.h"

namespace faiss_aps {
namespace {

// A buffer that only grows, so that it is not filled with zeros again and again.
template <class T>
std::span<T> room_for(std::vector<T>& buffer, size_t size) {
  if (buffer.size() < size) buffer.resize(2 * size);
  return std::span(buffer).first(size);
}

}  // namespace

void Candidates::begin(float error_scale) {
  error_scale_ = error_scale;
  shortlist_.size = pool_size_ = 0;
  runs_.clear();
  begin_stage(0);
}

void Candidates::begin_stage(float epsilon) {
  epsilon_ = epsilon;
  stage_start_ = shortlist_.size;
  stage_pool_start_ = pool_size_;
}

void Candidates::end_list(uint32_t slot) {
  runs_.push_back({slot, static_cast<uint32_t>(shortlist_.size), epsilon_});
}

void Candidates::add(uint32_t slot, uint32_t offset, probe::Estimate estimate) {
  room_for(pool_, ++pool_size_).back() = {slot, offset, estimate, estimate};
}

std::span<const uint32_t> Candidates::likely(Scope scope, float epsilon,
                                             const probe::Results& results, ListReader& reader,
                                             std::span<const OpenList> lists) {
  if (empty()) return {};
  epsilon = std::min(epsilon, epsilon_);
  const size_t count = results.full() ? shortlist_.size : 2 * results.capacity();

  const size_t first = scope == Scope::stage ? stage_start_ : 0;
  std::span distances = std::span(shortlist_.lower).subspan(first, shortlist_.size - first);
  if (epsilon < epsilon_) {
    const float slack = (epsilon_ - epsilon) * error_scale_;
    distances = room_for(distances_, distances.size());
    for (size_t i = 0; i < distances.size(); ++i)
      distances[i] = shortlist_.lower[first + i] + slack * shortlist_.error[first + i];
  }
  if (!distances.empty()) {
    promote(first, selection_.unsorted(distances, count, results.bound()), results.bound(), reader,
            lists);
  }

  first_ = scope == Scope::stage ? stage_pool_start_ : 0;
  distances = room_for(distances_, pool_size_ - first_);
  for (size_t i = 0; i < distances.size(); ++i)
    distances[i] = pool_[first_ + i].close.less(epsilon);
  selection_.reset(distances);
  return selection_.next(distances.size(), results.bound());
}

// Moves these of the shortlist, counted from `first`, to the pool, unless a closer look rules them
// out.
void Candidates::promote(size_t first, std::span<const uint32_t> picks, float bound,
                         ListReader& reader, std::span<const OpenList> lists) {
  const std::span offsets = room_for(offsets_, picks.size());
  picked_runs_.clear();
  uint32_t end = 0;
  for (auto run = runs_.begin(); end < picks.size(); ++run) {
    const uint32_t start = end;
    for (; end < picks.size() && first + picks[end] < run->end; ++end)
      offsets[end] = shortlist_.offset[first + picks[end]];
    if (end == start) continue;
    picked_runs_.push_back({run->slot, end, run->epsilon});
    reader.prefetch_details(lists[run->slot].view, offsets.subspan(start, end - start));
  }

  room_for(pool_, pool_size_ + picks.size());
  float* const drops = room_for(drops_, picks.size()).data();
  const float epsilon = epsilon_;
  Candidate* next = pool_.data() + pool_size_;
  size_t i = 0;
  for (const auto [slot, run_end, taken_off] : picked_runs_) {
    const size_t first_detailed =
        i + reader.read_details(lists[slot].view, offsets.subspan(i, run_end - i), drops + i);
    for (; i < run_end; ++i) {
      const size_t at = first + picks[i];
      const float error = shortlist_.error[at] * error_scale_;
      const probe::Estimate rough{
          std::exchange(shortlist_.lower[at], probe::kInfinity) + taken_off * error, error};
      const probe::Estimate close{rough.distance - drops[i] * error,
                                  i < first_detailed ? error : scan::kDetailedError * error};
      *next = {slot, offsets[i], rough, close};
      next += static_cast<ptrdiff_t>(close.less(epsilon) < bound);
    }
  }
  pool_size_ = next - pool_.data();
}

}  // namespace faiss_aps
