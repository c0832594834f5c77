#include "faiss_ext/search/walker.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace faiss_aps {
namespace {

using probe::kInfinity;

// A round's depth is kFirstDepth, and so much more for each standard error that its vectors are
// behind the best, and for each doubling of the vectors followed. The first makes hard queries go
// farther, and the second bounds that. The sum is such that a step of 1 about halves the misses.
constexpr float kFirstDepth = 2;
constexpr float kPerError = 0.6F;
constexpr float kPerDoubling = 0.6F;

// A walk starts from so many vectors. More save rounds, and take as long as they save.
constexpr size_t kSeeds = 64;

// A round takes so many vectors and a share of those before it, so that their loads overlap.
constexpr size_t kMinRound = 3;
constexpr size_t kWantedPerPick = 16;
constexpr size_t kFollowedPerPick = 4;

}  // namespace

// Whole lists find little that links do not, so they stay a small part of a walk's work. They are
// for answers to which no link leads.
float Walker::depth_for(size_t lists) const {
  constexpr float kAtUsualList = 5;
  constexpr float kUsualList = 256;
  constexpr float kPerListDoubling = 1.3F;
  const float vectors = static_cast<float>(lists) * route_.setup().mean_size;
  return kAtUsualList + kPerListDoubling * std::log2(vectors / kUsualList);
}

Walker::Walker(const ListStore& store, Route& route)
    : store_(store), links_(*store.links()), route_(route), query_(store.codec().row_width()) {}

void Walker::begin(std::span<const float> rotated_query, const Options& options) {
  options_ = options;
  query_.set(rotated_query, store_.centroids().by_direction());
  table_ = links_.table(route_.distances().data());
  if (met_ > seen_.size() / 8) {
    std::ranges::fill(seen_, 0);
  } else {
    for (const Handle vector : std::span(order_).first(met_)) seen_[vector / 64] = 0;
  }
  seen_.resize(std::max(seen_.size(), links_.graph.limit() / 64 + 1));
  met_ = done_ = lists_ = expanded_ = entries_.size = 0;
  open_.clear();
  matches_.clear();
  taken_.clear();
  if (options.left_out) {
    meet(std::array{links_.at(*options.left_out)});
    done_ = met_;
  }

  for (const Cell& cell : route_.nearest(options.scanned)) meet(links_.in(cell.list));
  lists_ = options.scanned;
  estimate(0, kInfinity);
  scanned_ = entries_.size;
  const size_t seeds = std::max(kSeeds, 2 * options.capacity);
  for (size_t rank = lists_; rank < route_.setup().lists && met_ < seeds; ++rank) {
    const std::span<const Handle> all = links_.in(route_.nearest(rank + 1).back().list);
    meet(all.first(std::min(all.size(), seeds - met_)));
  }
  estimate(0, kInfinity);
  const auto errors = std::span(entries_.error).first(entries_.size);
  unit_ = std::max(std::reduce(errors.begin(), errors.end()) / std::max<float>(1, errors.size()),
                   std::numeric_limits<float>::min());
  edge_ = kept_below_ = kInfinity;
  renew_edge();
  meet(links_.graph.unlinked());
  estimate(0, kInfinity);
  depth_ = -kInfinity;
  rounds_.assign(1, {depth_, entries_.size});
}

void Walker::meet(std::span<const Handle> vectors) {
  if (order_.size() < met_ + vectors.size()) order_.resize(2 * (met_ + vectors.size()));
  uint64_t* const seen = seen_.data();
  Handle* next = &order_[met_];
  for (const Handle vector : vectors) {
    const uint64_t word = seen[vector / 64];
    *next = vector;
    next += ~word >> vector % 64 & 1;
    seen[vector / 64] = word | uint64_t{1} << vector % 64;
  }
  // Their rows load while the rest of the round is met.
  for (const Handle* fresh = &order_[met_]; fresh < next; ++fresh) {
    for (size_t at = 0; at < table_.row_bytes; at += 64) {
      __builtin_prefetch(table_.rows + *fresh * table_.row_bytes + at);
    }
  }
  met_ = next - order_.data();
}

// Makes entries of the vectors that have been met since, unless they are too far.
void Walker::estimate(float margin, float bound) {
  const size_t first = entries_.size;
  query_.estimate(table_, std::span(order_).subspan(done_, met_ - done_), margin, bound, entries_);
  done_ = met_;
  kept_below_ = std::min(kept_below_, bound);
  const auto fresh = std::span(entries_.lower).subspan(first, entries_.size - first);
  open_.insert(open_.end(), fresh.begin(), fresh.end());
  if (options_.filter != nullptr) rank_matches(first);
}

void Walker::rank_matches(size_t first) {
  ids_.clear();
  for (const Handle vector : std::span(entries_.offset).subspan(first, entries_.size - first)) {
    const Position position = links_.find(vector);
    // A list may have been cut from outside. ListScanner will notice.
    const bool is_there = position.offset < store_.lists().list_size(position.list);
    ids_.push_back(is_there ? store_.id_at(position) : -1);
  }
  matches_.resize(entries_.size, kInfinity);
  passed_.resize(std::max(passed_.size(), ids_.size() + Filter::kOverhang));
  for (const uint32_t i : std::span(passed_).first(options_.filter->select(ids_, passed_.data())))
    matches_[first + i] = entries_.lower[first + i];
}

std::span<const float> Walker::ranked() const {
  return std::span(options_.filter != nullptr ? matches_ : entries_.lower).first(entries_.size);
}

void Walker::renew_edge() {
  wanted_ = options_.capacity;
  if (const float radius = options_.wanted.radius; options_.wanted.is_range()) {
    const size_t inside = std::ranges::count_if(ranked(), [&](float x) { return x < radius; });
    wanted_ = std::max(wanted_, inside);
  }
  edge_ = std::max(selection_.bound(ranked(), options_.capacity, edge_), options_.wanted.radius);
}

float Walker::bound_of(size_t count) { return selection_.bound(ranked(), count, kInfinity); }

void Walker::follow(std::span<const uint32_t> entries) {
  const Graph& graph = links_.graph;
  for (const uint32_t i : entries)
    scan::prefetch(graph.links(entries_.offset[i]).data(), sizeof(Handle) * graph.degree());
  for (const uint32_t i : entries) {
    open_[i] = kInfinity;
    meet(graph.links(entries_.offset[i]));
  }
  expanded_ += entries.size();
}

void Walker::walk(probe::Walk stage, float epsilon) {
  while (!gave_up() && met_ < stage.max_vectors) {
    renew_edge();
    const size_t width = kMinRound + wanted_ / kWantedPerPick + expanded_ / kFollowedPerPick;
    const auto picks = selection_.unsorted(open_, width, kInfinity);
    const float by_work =
        kFirstDepth + kPerDoubling * std::log2(static_cast<float>(expanded_ + width) /
                                               static_cast<float>(wanted_));
    float behind = 0;
    for (const uint32_t i : picks) behind += open_[i] - edge_;
    const float along_links =
        picks.empty() ? kInfinity
                      : by_work + kPerError * behind / (unit_ * static_cast<float>(picks.size()));
    const float from_list = lists_ < route_.setup().lists ? depth_for(lists_ + 1) : kInfinity;
    const float next = std::min(along_links, from_list);
    if (next > stage.depth || next == kInfinity) {
      depth_ = std::max(depth_, stage.depth);
      return;
    }
    if (along_links < from_list) {
      follow(picks);
    } else {
      const std::span<const Cell> cells = route_.nearest(lists_ + 1 + lists_ / 4);
      for (; lists_ < cells.size(); ++lists_) meet(links_.in(cells[lists_].list));
    }
    // An entry must be of use to a later round, or to re-ranking. The best estimates are too low.
    const float slack = std::max((stage.depth - by_work) / kPerError + 0.5F - epsilon, 1.0F);
    estimate(epsilon, stage.last ? edge_ + slack * unit_ : kInfinity);
    depth_ = std::max(depth_, next);
    rounds_.push_back({depth_, entries_.size});
  }
}

void Walker::recover(float bound, float epsilon) {
  if (bound <= kept_below_ + unit_ / 2) return;
  std::vector<Handle> kept(entries_.offset.data(), entries_.offset.data() + entries_.size);
  if (options_.left_out) kept.push_back(links_.at(*options_.left_out));
  std::ranges::sort(kept);
  const auto dropped = std::ranges::partition(std::span(order_).first(met_), [&](Handle vector) {
    return std::ranges::binary_search(kept, vector);
  });
  done_ = met_ - dropped.size();
  estimate(epsilon, bound);
  rounds_.push_back({depth_, entries_.size});
}

std::span<const Walker::Candidate> Walker::take(float bound, float epsilon) {
  const std::span<const float> estimates = ranked();
  keys_.resize(estimates.size());
  for (size_t i = 0; i < keys_.size(); ++i) keys_[i] = estimates[i] - epsilon * entries_.error[i];
  std::fill_n(keys_.begin(), scanned_, kInfinity);
  for (const Candidate& before : taken_) keys_[before.entry] = kInfinity;
  const size_t first = taken_.size();
  for (const uint32_t i : selection_.unsorted(keys_, keys_.size(), bound))
    taken_.push_back({links_.find(entries_.offset[i]), {estimates[i], entries_.error[i]}, i});
  return std::span(taken_).subspan(first);
}

void Walker::sample(probe::Results& results) {
  const std::span<const float> estimates = ranked();
  for (const uint32_t i : selection_.unsorted(estimates, results.capacity(), kInfinity))
    results.push({estimates[i], 0, {}});
}

std::optional<Walker::Meeting> Walker::meeting(Position position) const {
  if (position.offset >= links_.in(position.list).size()) return std::nullopt;  // edited outside
  const auto handles = std::span(entries_.offset).first(entries_.size);
  const auto entry =
      static_cast<size_t>(std::ranges::find(handles, links_.at(position)) - handles.begin());
  const auto round = std::ranges::upper_bound(rounds_, entry, {}, &Round::entries);
  if (round == rounds_.end()) return std::nullopt;
  return Meeting{round->depth, {entries_.lower[entry], entries_.error[entry]}};
}

}  // namespace faiss_aps
