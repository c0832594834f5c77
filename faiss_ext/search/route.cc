#include "faiss_ext/search/route.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <memory>
#include <new>

#include "faiss_ext/error.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/scan/distance.h"

namespace faiss_aps {

void Route::begin(const float* query, float longest, bool with_gaps) {
  const ListShapes& shapes = store_.shapes();
  setup_ = {.lists = shapes.occupied(),
            .mean_size = static_cast<float>(shapes.vectors()) /
                         static_cast<float>(std::max<size_t>(1, shapes.occupied()))};
  query_ = point_ = query;
  if (store_.centroids().by_direction()) {
    direction_.resize(store_.centroids().d());
    length_ = normalise(query, direction_.size(), direction_.data());
    point_ = direction_.data();
    // On a sphere as wide as the longest vector, a squared distance is 2 - 2 score / best score.
    setup_.origin = -length_ * longest;
    setup_.distance_unit = std::max(-setup_.origin / 2, std::numeric_limits<float>::min());
  }
  with_gaps_ = with_gaps;
  cells_.clear();
  from_quantizer_.clear();
  distances_ = {};
}

void Route::begin_unordered(size_t first, size_t step) {
  const faiss::InvertedLists& lists = store_.lists();
  cells_.clear();
  for (uint32_t list = first; list < lists.nlist; list += step) {
    const size_t size = lists.list_size(list);
    if (size > 0) cells_.push_back({.list = list, .size = static_cast<float>(size)});
  }
  setup_ = {.lists = cells_.size()};
}

std::span<const Cell> Route::nearest(size_t count) {
  count = std::min(count, setup_.lists);
  if (cells_.size() < count) {
    // Most searches weigh at least this many, and one larger request is cheaper than two.
    constexpr size_t kMinRequest = 32;
    constexpr size_t kGraphShare = 64;  // For more than 1/64 of the lists, a graph is no shortcut.
    const size_t request = std::max(count, kMinRequest);
    const faiss::Index* quantizer = store_.centroids().shortcut();
    if (quantizer != nullptr && distances_.empty() && request * kGraphShare <= setup_.lists)
      ask_quantizer(*quantizer, request);
    while (cells_.size() < count) ask_router(request - cells_.size());
  }
  return std::span(cells_).first(count);
}

size_t Route::stock_nprobe(const probe::Neighbour& found) const {
  if (distances_.empty()) return found.rank + 1;
  const float own = distances_[found.position.list];
  return 1 + std::ranges::count_if(distances_, [own](float other) { return other < own; });
}

void Route::ask_quantizer(const faiss::Index& quantizer, size_t count) {
  const Centroids& centroids = store_.centroids();
  std::vector<faiss::idx_t> lists(2 * count);  // Twice as many, as some will be empty.
  priorities_.resize(std::max(priorities_.size(), lists.size()));
  const ThreadLimit alone(1);
  quantizer.search(1, query_, static_cast<faiss::idx_t>(lists.size()), priorities_.data(),
                   lists.data());
  for (const faiss::idx_t list : lists) {
    if (list < 0 || store_.shapes().size(list) == 0 || !from_quantizer_.insert(list).second)
      continue;
    append(list, scan::squared_distance(point_, centroids[list], centroids.d()));
  }
}

std::span<const float> Route::all_distances() {
  const Centroids& centroids = store_.centroids();
  const size_t d = centroids.d();
  const auto holds_query = [this](std::span<const float> rows) {
    return !std::less()(query_, rows.data()) && std::less()(query_, rows.data() + rows.size());
  };
  if (!holds_query(expected_)) return centroids.router().distances(point_, scratch_);
  if (!holds_query(estimated_)) {
    const size_t n =
        std::min<size_t>(errors_.size(), (std::to_address(expected_.end()) - query_) / d);
    estimated_ = {query_, n * d};
    directions_.resize(centroids.by_direction() ? n * d : 0);
    for (size_t at = 0; at < directions_.size(); at += d)
      normalise(query_ + at, d, &directions_[at]);
    centroids.router().estimate(n, directions_.empty() ? query_ : directions_.data(), scratch_,
                                errors_.data());
  }
  const size_t i = (query_ - estimated_.data()) / d;
  return centroids.router().refine(i, point_, errors_[i], scratch_);
}

std::span<const float> Route::distances() {
  if (distances_.empty()) {
    distances_ = all_distances();
    priorities_.resize(distances_.size());
    store_.shapes().routing_priorities(distances_, priorities_.data());
    for (const size_t list : from_quantizer_) priorities_[list] = probe::kInfinity;
    selection_.reset(priorities_);
  }
  return distances_;
}

void Route::ask_router(size_t count) {
  distances();
  const auto lists = selection_.next(count, probe::kInfinity);
  if (lists.empty())
    fail("the lists hold vectors that are not finite: remove them, then call resync()");
  for (const uint32_t list : lists) append(list, distances_[list]);
}

void Route::append(size_t list, float distance2) {
  // Made in place: copying a cell would stall until each of its fields had been stored.
  Cell& cell = *new (&cells_.emplace_back()) Cell(store_.shapes().cell(list, distance2, length_));
  const Centroids& centroids = store_.centroids();
  if (with_gaps_)
    cell.gap2 = scan::squared_distance(centroids[list], centroids[cells_[0].list], centroids.d());
}

}  // namespace faiss_aps
