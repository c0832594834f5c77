#include "faiss_ext/list_scanner.h"

#include <algorithm>
#include <utility>

namespace faiss_aps {

void ListScanner::begin(const float* query, const Options& options, float error_scale) {
  options_ = options;
  error_scale_ = error_scale;
  reader_->set_query(query);
  matches_.begin(options.filter, options.filter_name, options.batch);
  vectors_read_ = confirmed_ = 0;
  was_cut_ = false;
  shortlist_.size = 0;
  slots_.clear();
}

void ListScanner::scan(std::span<const uint32_t> ranks, float epsilon, probe::Results& results) {
  if (shortlist_.size == 0) open_.clear();
  const auto first = static_cast<uint32_t>(open_.size());
  for (const uint32_t rank : ranks) {
    ListView view = store_.open(route_[rank].list);
    if (view.size == 0) continue;
    if (!matches_.filtered() || !matches_.is_sparse()) {
      __builtin_prefetch(view.ids);  // for ListStore::is_current
      __builtin_prefetch(view.ids + view.size - 1);
    }
    open_.push_back({.view = std::move(view), .rank = rank, .worth_noting = results.bound()});
  }
  epsilon_ = epsilon;
  settled_ = shortlist_.size;
  scattered_.clear();

  for (uint32_t slot = first; slot < open_.size(); ++slot) {
    if (slot + 1 < open_.size()) {
      const ListView& next = open_[slot + 1].view;
      if (matches_.filtered() && matches_.is_sparse()) {
        matches_.prefetch(next);
      } else {
        reader_->prefetch_list(next);
      }
    }
    read(slot, epsilon, results);
    slots_.resize(shortlist_.size, slot);
  }
  for (const auto& [slot, offset] : scattered_) confirm(open_[slot], offset, 0, 0, results);
}

void ListScanner::confirm_likely(float epsilon, probe::Results& results) {
  const float slack = (epsilon_ - std::min(epsilon, epsilon_)) * error_scale_;
  early_keys_.resize(shortlist_.size - settled_);
  for (size_t i = 0; i < early_keys_.size(); ++i)
    early_keys_[i] = shortlist_.lower[settled_ + i] + slack * shortlist_.error[settled_ + i];
  settle(early_keys_, settled_, results);
}

void ListScanner::confirm_rest(probe::Results& results) {
  settle(std::span(shortlist_.lower).first(shortlist_.size), 0, results);
  open_.clear();
}

// Puts the list's likely vectors on the shortlist or, where estimates are no help, confirms all.
void ListScanner::read(uint32_t slot, float epsilon, probe::Results& results) {
  Open& open = open_[slot];
  ListView& view = open.view;
  const auto can_estimate = [&] { return epsilon < probe::kInfinity && store_.is_current(view); };
  const bool test_first =
      matches_.filtered() && (!results.full() || matches_.is_sparse() || !can_estimate());
  std::span<const uint32_t> passed = test_first ? matches_.in(view) : std::span<const uint32_t>();

  // One key costs about as much as the estimates of this many vectors.
  constexpr size_t kEstimatesPerKey = 64;
  const bool few = test_first && passed.size() <= 1 + view.size / kEstimatesPerKey;
  const bool estimate = !few && can_estimate();

  if (const size_t left = options_.most_vectors - vectors_read_; view.size > left) {
    view.size = left;
    passed = {passed.begin(), std::ranges::lower_bound(passed, left)};
    was_cut_ = true;
  }
  vectors_read_ += view.size;

  if (estimate) {
    const size_t first = shortlist_.size;
    reader_->shortlist(view, epsilon * error_scale_, results.bound(), shortlist_);
    if (test_first) {
      keep_offsets(passed, first, shortlist_);
    } else if (matches_.filtered()) {
      matches_.sift(view, first, shortlist_);
    }
  } else if (few) {
    for (const uint32_t offset : passed) {
      reader_->prefetch(view, offset);
      scattered_.emplace_back(slot, offset);
    }
  } else if (test_first) {
    for (const uint32_t offset : passed) confirm(open, offset, 0, 0, results);
  } else {
    for (uint32_t offset = 0; offset < view.size; ++offset) confirm(open, offset, 0, 0, results);
  }
}

// Confirms the candidates from `first` on whose key is below the bound, best first: each one that
// is good tightens the bound on the rest.
void ListScanner::settle(std::span<const float> keys, size_t first, probe::Results& results) {
  // Enough loads in flight to hide the latency of memory; more would mostly be wasted.
  constexpr size_t kBytesAhead = 4096;
  const size_t ahead = std::clamp<size_t>(kBytesAhead / store_.ivf().d / sizeof(float), 2, 8);
  selection_.reset(keys);
  // One batch gives a bound, and the next takes all that is below it.
  for (size_t left = keys.size(); left > 0;) {
    const size_t count = results.full() ? left : 2 * results.capacity();
    const auto batch = selection_.next(count, results.bound());
    size_t fetched = 0;
    for (size_t i = 0; i < batch.size(); ++i) {
      if (keys[batch[i]] >= results.bound()) return;
      for (; fetched < std::min(batch.size(), i + ahead + 1); ++fetched) {
        const size_t soon = first + batch[fetched];
        if (keys[batch[fetched]] < results.bound())
          reader_->prefetch(open_[slots_[soon]].view, shortlist_.offset[soon]);
      }
      const size_t at = first + batch[i];
      const float error = shortlist_.error[at] * error_scale_;
      const float lower = std::exchange(shortlist_.lower[at], probe::kInfinity);
      confirm(open_[slots_[at]], shortlist_.offset[at], lower + epsilon_ * error, error, results);
    }
    if (count >= left || batch.empty()) return;
    left -= batch.size();
  }
}

void ListScanner::confirm(const Open& open, uint32_t offset, float estimate, float error,
                          probe::Results& results) {
  if (options_.left_out == Position{static_cast<uint32_t>(open.view.list), offset}) return;
  const probe::Neighbour neighbour{reader_->key(open.view, offset), open.rank, offset};
  ++confirmed_;
  results.push(neighbour);
  if (options_.sightings != nullptr && neighbour.key <= open.worth_noting)
    options_.sightings->push_back({neighbour, estimate, error});
}

}  // namespace faiss_aps
