#include "faiss_ext/search/matches.h"

#include <algorithm>

#include "faiss_ext/store/codec.h"

namespace faiss_aps {

void Matches::begin(const Filter* filter, uint32_t name, uint64_t batch) {
  filter_ = filter;
  if (batch != batch_) {
    known_.clear();
    kept_.clear();
  }
  batch_ = batch;
  selectivity_ = {.name = name};
  best_passed_ = best_tested_ = 0;
  crowded_ = false;
}

bool Matches::is_sparse() const {
  constexpr size_t kOneIn = 40;
  return crowded_ || selectivity_.clumped || selectivity_.passed * kOneIn <= selectivity_.tested;
}

void Matches::prefetch(const ListView& view) const {
  if (batch_ == 0) scan::prefetch(view.ids, kListHead);  // A batch mostly knows the answer.
}

std::span<const uint32_t> Matches::in(const ListView& view) {
  std::span<const uint32_t> found;
  if (const auto known = known_.find(view.list); known != known_.end()) {
    found = std::span(kept_).subspan(known->second.first, known->second.second);
  } else {
    passed_.resize(std::max(passed_.size(), view.size + Filter::kOverhang));
    found = std::span(passed_).first(filter_->select({view.ids, view.size}, passed_.data()));
    constexpr size_t kMaxKept = size_t{1} << 20;  // bounds each thread's memory
    if (batch_ != 0 && kept_.size() + found.size() <= kMaxKept) {
      kept_.insert(kept_.end(), found.begin(), found.end());
      known_[view.list] = {kept_.size() - found.size(), found.size()};
    }
  }
  selectivity_.tested += view.size;
  selectivity_.passed += found.size();
  if (found.size() > best_passed_) {
    best_passed_ = found.size();
    best_tested_ = view.size;
  }
  // An even filter does not give one list so many more than its share.
  constexpr size_t kExcess = 3;
  selectivity_.clumped =
      best_passed_ > kExcess + kExcess * best_tested_ * selectivity_.passed / selectivity_.tested;
  return found;
}

void Matches::sift(const ListView& view, size_t first, scan::Shortlist& shortlist) {
  const size_t count = shortlist.size - first;
  ids_.resize(count);
  for (size_t i = 0; i < count; ++i) ids_[i] = view.ids[shortlist.offset[first + i]];
  passed_.resize(std::max(passed_.size(), count + Filter::kOverhang));
  const auto found = std::span(passed_).first(filter_->select(ids_, passed_.data()));
  // Far from its matches, a query's bound rules out little, and whole lists may have no match.
  crowded_ = 4 * (count - found.size()) > view.size && found.empty();
  for (uint32_t& i : found) i = shortlist.offset[first + i];
  keep_offsets(found, first, shortlist);
}

void keep_offsets(std::span<const uint32_t> offsets, size_t first, scan::Shortlist& shortlist) {
  auto next = offsets.begin();
  shortlist.keep_if(first, [&](uint32_t offset) {
    while (next != offsets.end() && *next < offset) ++next;
    return next != offsets.end() && *next == offset;
  });
}

}  // namespace faiss_aps
