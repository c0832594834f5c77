#include "faiss_ext/recall/look_back.h"

#include <algorithm>
#include <cmath>

#include "faiss_aps/cancel.h"

namespace faiss_aps {

LookBack::LookBack(const CodedIndex& index)
    : index_(index),
      direction_(index.store.centroids().d()),
      priorities_(index.store.centroids().size()) {
  if (index.store.originals() == nullptr && std::isfinite(index.store.codec().certain_epsilon()))
    reader_ = index.store.codec().reader();
}

void LookBack::offer(const float* query, faiss::idx_t add_id, Neighbours& near) {
  // If those kept span this many standard errors, rounding swaps only the last few for others.
  constexpr float kFineEnough = 20;
  CancelScope::check();
  if (reader_) route(query);
  if (reader_ && scan(near.depth)) {
    best_.reset(std::span(found_.lower).first(found_.size));
    const auto all = best_.next(near.depth, probe::kInfinity);
    const auto best = all.first(std::min(all.size(), near.depth));
    if (!best.empty() && found_.lower[best.back()] - found_.lower[best.front()] >
                             kFineEnough * found_.error[best.back()]) {
      for (const uint32_t i : best) near.offer(found_.lower[i], ids_[i] + add_id);
      return;
    }
  }
  for (const auto& [distance, position] : index_.nearest(query, near.depth))
    near.offer(distance, index_.store.id_at(position) + add_id);
}

void LookBack::route(const float* query) {
  const Centroids& centroids = index_.store.centroids();
  reader_->set_query(query);
  if (centroids.by_direction()) {
    normalise(query, direction_.size(), direction_.data());
    query = direction_.data();
  }
  index_.store.shapes().routing_priorities(centroids.router().distances(query, scratch_),
                                           priorities_.data());
  lists_.reset(priorities_);
}

// Goes half as far again as the last list that gave one of the best `count`, and a few lists more.
// So many are wanted that the best of them come far sooner. Returns false if a list has no
// estimates.
bool LookBack::scan(size_t count) {
  constexpr size_t kFewLists = 8;
  constexpr size_t kListsAtOnce = 32;
  found_.size = 0;
  float bound = probe::kInfinity;
  std::span<const uint32_t> lists;
  for (size_t rank = 0, last = 0; rank <= last + last / 2 + kFewLists; ++rank) {
    if (lists.empty()) lists = lists_.next(kListsAtOnce + rank, probe::kInfinity);
    if (lists.empty()) break;
    const ListView view = index_.store.open(lists.front());
    lists = lists.subspan(1);
    if (!index_.store.is_current(view)) return false;
    const size_t first = found_.size;
    reader_->shortlist(view, 0, bound, found_);
    if (found_.size > first) last = rank;
    ids_.resize(found_.lower.size());
    for (size_t i = first; i < found_.size; ++i) ids_[i] = view.ids[found_.offset[i]];
    if (2 * found_.size > 3 * count) bound = keep_best(count);
  }
  return true;
}

// Keeps `count` or a few more, and returns the worst of their estimates.
float LookBack::keep_best(size_t count) {
  const auto best =
      best_.unsorted(std::span(found_.lower).first(found_.size), count, probe::kInfinity);
  float worst = -probe::kInfinity;
  found_.size = 0;
  for (const uint32_t i : best) {
    worst = std::max(worst, found_.lower[i]);
    ids_[found_.size] = ids_[i];
    found_.push(found_.lower[i], found_.error[i], found_.offset[i]);
  }
  return worst;
}

}  // namespace faiss_aps
