#include "faiss_ext/search/list_scanner.h"

#include <algorithm>
#include <utility>

namespace faiss_aps {
namespace {

bool can_estimate(const ListStore& store, const ListView& view, float epsilon) {
  return epsilon < probe::kInfinity && store.is_current(view);
}

// For ListStore::is_current.
void prefetch_ends(const ListView& view) {
  if (view.size == 0) return;
  __builtin_prefetch(view.ids);
  __builtin_prefetch(view.ids + view.size - 1);
}

}  // namespace

// These models only choose between lists and links, and show what audits cost. They count the
// bytes read, in a row at 30 GB/s and scattered at half of that or less, and a little for each
// step.
double work_per_row(size_t d) { return 3 + static_cast<double>(scan::Row::bytes(d)) / 16; }

double ListScanner::rerank_work() const {
  return static_cast<double>(reranked_) * (50 + static_cast<double>(store_.ivf().code_size) / 15);
}

double ListScanner::work() const {
  const auto d = static_cast<double>(store_.ivf().d);
  double sum = static_cast<double>(setup().lists) * d / 90 +
               static_cast<double>(lists_read_) * (100 + d / 2) +
               static_cast<double>(vectors_read_) * (d / 8 + 6) / 30 + rerank_work();
  if (walking_) {
    sum += static_cast<double>(walker_->estimated()) * work_per_row(store_.ivf().d) +
           static_cast<double>(walker_->expanded()) * 50;
  }
  return sum;
}

void ListScanner::begin(const float* query, const Options& options, float error_scale) {
  options_ = options;
  error_scale_ = error_scale;
  reader_->set_query(query);
  matches_.begin(options.filter, options.filter_name, options.batch);
  lists_read_ = vectors_read_ = reranked_ = 0;
  was_cut_ = walking_ = walked_ = offered_sorted_ = false;
  trusts_walk_ = true;
  offered_.clear();
  candidates_.begin(error_scale);
}

void ListScanner::begin_stage(float epsilon) {
  if (candidates_.empty()) open_.clear();
  epsilon_ = std::min(epsilon, options_.max_epsilon);
  stage_settled_ = false;
  candidates_.begin_stage(epsilon_);
}

void ListScanner::scan(std::span<const uint32_t> ranks, float epsilon, probe::Results& results) {
  begin_stage(epsilon);
  lists_read_ += ranks.size();
  const auto first = static_cast<uint32_t>(open_.size());
  for (const uint32_t rank : ranks) {
    ListView view = store_.open(route_[rank].list);
    if (view.size == 0) continue;
    if (!matches_.filtered() || !matches_.is_sparse()) prefetch_ends(view);
    open_.push_back({.view = std::move(view), .rank = rank, .worth_noting = results.bound()});
  }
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
    read(slot, results);
  }
  for (const auto& [slot, offset] : scattered_) rerank(open_[slot], offset, results);
}

void ListScanner::walk(probe::Walk stage, size_t scanned, float epsilon, probe::Results& results) {
  if (!std::exchange(walking_, true)) {
    walker_->begin(reader_->rotated_query(), {results.wanted(), results.capacity(), options_.filter,
                                              options_.left_out, scanned});
  } else {
    walker_->walk(stage, epsilon);
  }
  if (stage.last) {
    // The best estimates give a bound, and then all are taken that may be below it.
    begin_stage(epsilon);
    take_walked(walker_->take(walker_->bound_of(2 * results.capacity()), 0), results);
    settle(Candidates::Scope::stage, epsilon_, results);
    walker_->recover(results.bound(), epsilon_);
    take_walked(walker_->take(results.bound(), epsilon_), results);
    settle(Candidates::Scope::all, epsilon_, results);
    candidates_.begin(error_scale_);
    walked_ = true;
    trusts_walk_ = trusts_walk_ && results.full() && !walker_->gave_up();
  }
}

// A few vectors from each of many lists: details would cost more than they save.
void ListScanner::take_walked(std::span<const Walker::Candidate> found, probe::Results& results) {
  const auto first = static_cast<uint32_t>(open_.size());
  slots_.resize(std::max(slots_.size(), store_.ivf().nlist));
  for (const Walker::Candidate& next : found) {
    const uint32_t list = next.position.list;
    if (slots_[list] >= open_.size() || open_[slots_[list]].view.list != list) {
      slots_[list] = open_.size();
      open_.push_back({store_.open(list), probe::kUnrouted, results.bound()});
      prefetch_ends(open_.back().view);
    }
    // Finding a vector's page takes longer than loading it, so all pages are asked for at once.
    const ListView& view = open_[slots_[list]].view;
    if (next.position.offset < view.size) __builtin_prefetch(view.code(next.position.offset), 0, 2);
  }
  for (const OpenList& open : std::span(open_).subspan(first))
    trusts_walk_ = trusts_walk_ && store_.is_current(open.view);
  for (const auto& [position, estimate, entry] : found) {
    if (trusts_walk_) candidates_.add(slots_[position.list], position.offset, estimate);
  }
}

void ListScanner::rerank_likely(float epsilon, probe::Results& results) {
  settle(Candidates::Scope::stage, epsilon, results);
  stage_settled_ = true;
}

void ListScanner::rerank_rest(probe::Results& results) {
  // The likeliest come first, as the bound that they leave rules out many.
  if (!stage_settled_ && !results.wanted().is_range()) rerank_likely(0, results);
  settle(Candidates::Scope::all, epsilon_, results);
  open_.clear();
}

// Puts the list's likely vectors on the shortlist or, where estimates are no help, re-ranks all.
void ListScanner::read(uint32_t slot, probe::Results& results) {
  OpenList& open = open_[slot];
  ListView& view = open.view;
  const bool test_first = matches_.filtered() && (!results.full() || matches_.is_sparse() ||
                                                  !can_estimate(store_, view, epsilon_));
  std::span<const uint32_t> passed = test_first ? matches_.in(view) : std::span<const uint32_t>();

  // One distance costs about as much as the estimates of this many vectors.
  constexpr size_t kEstimatesPerDistance = 64;
  const bool few = test_first && passed.size() <= 1 + view.size / kEstimatesPerDistance;
  const bool estimate = !few && can_estimate(store_, view, epsilon_);

  if (const size_t left = options_.max_vectors - vectors_read_; view.size > left) {
    view.size = left;
    passed = {passed.begin(), std::ranges::lower_bound(passed, left)};
    was_cut_ = true;
  }
  vectors_read_ += view.size;

  if (estimate) {
    scan::Shortlist& shortlist = candidates_.shortlist();
    const size_t first = shortlist.size;
    reader_->shortlist(view, epsilon_ * error_scale_, results.bound(), shortlist);
    if (test_first) {
      keep_offsets(passed, first, shortlist);
    } else if (matches_.filtered()) {
      matches_.sift(view, first, shortlist);
    }
    if (shortlist.size > first) candidates_.end_list(slot);
  } else if (few) {
    for (const uint32_t offset : passed) {
      reader_->prefetch(view, offset);
      scattered_.emplace_back(slot, offset);
    }
  } else if (test_first) {
    for (const uint32_t offset : passed) rerank(open, offset, results);
  } else {
    for (uint32_t offset = 0; offset < view.size; ++offset) rerank(open, offset, results);
  }
}

void ListScanner::settle(Candidates::Scope scope, float epsilon, probe::Results& results) {
  // One batch gives a bound, and the next takes all that is below it.
  for (bool more = true; more;) {
    const auto batch = candidates_.likely(scope, epsilon, results, *reader_, open_);
    more = !results.full() && !batch.empty();
    rerank_in_turn(batch, results);
  }
}

// Goes best first, as each candidate that is good tightens the bound on the rest.
void ListScanner::rerank_in_turn(std::span<const uint32_t> batch, probe::Results& results) {
  // Enough loads in flight to hide the latency of memory; more would mostly be wasted.
  constexpr size_t kBytesAhead = 4096;
  const size_t ahead = std::clamp<size_t>(kBytesAhead / store_.ivf().d / sizeof(float), 2, 8);
  const auto matters = [&](size_t i) {
    return candidates_.min_distance(batch[i]) < results.bound();
  };
  for (size_t i = 0, fetched = 0; i < batch.size() && matters(i); ++i) {
    for (; fetched < std::min(batch.size(), i + ahead + 1); ++fetched) {
      const Candidates::Candidate& next = candidates_[batch[fetched]];
      if (matters(fetched)) reader_->prefetch(open_[next.slot].view, next.offset);
    }
    const auto& [slot, offset, rough, close] = candidates_[batch[i]];
    rerank(open_[slot], offset, results, rough, close);
    candidates_.retire(batch[i]);
  }
}

// Lists that are read after a walk hold vectors that it has offered already.
bool ListScanner::is_new(Position position) {
  if (!walked_) {
    offered_.push_back(position);
    return true;
  }
  if (!std::exchange(offered_sorted_, true)) std::ranges::sort(offered_);
  return !std::ranges::binary_search(offered_, position);
}

void ListScanner::rerank(const OpenList& open, uint32_t offset, probe::Results& results,
                         probe::Estimate rough, probe::Estimate close) {
  const Position position{static_cast<uint32_t>(open.view.list), offset};
  if (options_.left_out == position) return;
  if (walking_ && !is_new(position)) return;
  ++reranked_;
  const probe::Neighbour found{reader_->distance(open.view, offset), open.rank, position};
  results.push(found);
  if (options_.scored != nullptr && found.distance <= open.worth_noting)
    options_.scored->push_back({found, rough, close});
}

}  // namespace faiss_aps
