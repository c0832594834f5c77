#include "faiss_ext/recall/standing_queries.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "faiss_ext/error.h"
#include "faiss_ext/recall/look_back.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/scan/narrow_floats.h"
#include "faiss_ext/scan/router.h"
#include "faiss_ext/scan/selection.h"
#include "faiss_ext/store/codec.h"
#include "faiss_ext/store/filter.h"

namespace faiss_aps {
namespace {

using faiss::idx_t;

// A thousand put the ceiling at k = 10 within 0.012, nineteen times in twenty.
constexpr size_t kQueries = 1000;
constexpr size_t kMinQueries = 50;
// Each keeps more neighbours than it is asked for, as some will be removed. A few serve large k.
constexpr size_t kDepth = 32;
constexpr double kDeepShare = 0.12;
constexpr size_t kDeepDepth = 160;
// Fewer adds and removals than these wait.
constexpr size_t kMaxWaiting = 64;
constexpr size_t kMaxGone = 1024;

// The fractions of the golden ratio and of the root of two, in 64 bits.
constexpr uint64_t kGolden = 0x9E3779B97F4A7C15;
constexpr uint64_t kRootTwo = 0x6A09E667F3BCC909;

// In (0, 1]. Multiples of an irrational number spread more evenly than random numbers do, so each
// stretch of a stream gets its exact share of the queries.
double uniform(uint64_t arrival, uint64_t step) {
  return (static_cast<double>((arrival + 1) * step) + 1) * 0x1p-64;
}

// The priority that a query needs in an index of this size.
float bar(size_t vectors) { return std::max(1.0F, static_cast<float>(vectors) / kQueries); }

// Codes rank badly, so the true neighbours are spread over several times as many of their best.
size_t unmet_depth(size_t depth) { return 2 * kDepth + 3 * depth; }

// A block of new vectors. Estimates in 8 bits choose the few that get an exact distance to a query.
class Arrivals {
 public:
  struct Scratch {
    scan::Router::Scratch router;
    std::array<float, scan::Router::kBatch> errors{};
    scan::Selection selection;
  };

  Arrivals(size_t n, const float* x, const idx_t* ids, size_t d, bool by_direction)
      : router_(x, n, d), x_(x), ids_(ids, n), d_(d), by_direction_(by_direction) {
    for (size_t row = 0; by_direction && row < n; ++row)
      lengths2_.push_back(scan::dot(x + row * d, x + row * d, d));
  }

  // For at most Router::kBatch queries.
  void estimate(size_t n, const float* queries, Scratch& scratch) const {
    router_.estimate(n, queries, scratch.router, scratch.errors.data());
  }

  // Offers query i of that batch the rows that may be within its horizon, but for its `own`. The
  // likeliest go first, as they draw the horizon in.
  void offer(size_t i, const float* query, const idx_t* own, Neighbours& met,
             Scratch& scratch) const {
    constexpr float kDoubt = 4;  // standard errors
    // For inner product, -2 <q, x> = |q - x|^2 - |x|^2 - |q|^2.
    const std::span<float> keys = router_.estimates(i, scratch.router);
    for (size_t row = 0; row < lengths2_.size(); ++row) keys[row] -= lengths2_[row];
    const float slack =
        kDoubt * scratch.errors[i] + (by_direction_ ? scan::dot(query, query, d_) : 0);
    const auto limit = [&] { return (by_direction_ ? 2 : 1) * met.horizon + slack; };
    scratch.selection.reset(keys);
    // The first turn leaves a horizon, unless there are too few rows, and the second ends at it.
    const size_t to_fill = met.horizon == probe::kInfinity ? met.depth + 2 : 0;
    for (const size_t count : {to_fill, keys.size()}) {
      if (count == 0) continue;
      for (const uint32_t row : scratch.selection.next(count, limit())) {
        if (!(keys[row] < limit())) return;
        if (&ids_[row] != own)
          met.offer(distance_between(query, x_ + row * d_, d_, by_direction_), ids_[row]);
      }
    }
  }

 private:
  scan::Router router_;
  const float* x_;
  std::span<const idx_t> ids_;
  size_t d_;
  bool by_direction_;
  std::vector<float> lengths2_;  // for inner product
};

}  // namespace

StandingQueries::StandingQueries(size_t d, bool by_direction, State state)
    : d_(d), by_direction_(by_direction), state_(std::move(state)) {
  const auto is_sound = [](const Neighbours& near) {
    return near.distances.size() == near.ids.size() && std::ranges::is_sorted(near.distances);
  };
  for (StandingQuery& query : state_.queries) {
    if (state_.centre.size() != d || query.vector.size() != scan::narrowed_bytes(d, 1) ||
        query.met.depth > kDeepDepth || !is_sound(query.met) || !is_sound(query.unmet) ||
        !std::isfinite(query.weight) || query.weight < 1) {
      fail("the saved standing queries are damaged");
    }
    query.unmet.depth = unmet_depth(query.met.depth);
  }
}

void StandingQueries::flush() {
  forget(gone_);
  gone_.clear();
  meet(waiting_ids_.size(), waiting_.data(), waiting_ids_.data(), {});
  waiting_.clear();
  waiting_ids_.clear();
}

StandingQueries StandingQueries::flushed(
    const std::function<bool(const StandingQuery&)>& wanted) const {
  StandingQueries copy(d_, by_direction_,
                       {.centre = state_.centre, .seen = state_.seen, .arrivals = state_.arrivals});
  copy.state_.queries.reserve(state_.queries.size());
  for (const StandingQuery& query : state_.queries) {
    // Nothing is within such a horizon, so it meets nothing.
    const Neighbours none{.horizon = -probe::kInfinity};
    const bool whole = wanted(query);
    copy.state_.queries.push_back({query.vector, query.source, query.priority, query.weight,
                                   whole ? query.met : none, whole ? query.unmet : none});
  }
  copy.forget(gone_);
  copy.meet(waiting_ids_.size(), waiting_.data(), waiting_ids_.data(), {});
  return copy;
}

StandingQueries::State StandingQueries::saved() const {
  State kept = flushed([](const StandingQuery& /*all*/) { return true; }).state_;
  if (kept.queries.empty()) kept.centre.clear();
  return kept;
}

bool StandingQueries::speak_for(size_t vectors) const {
  constexpr size_t kUnseenOneIn = 100;
  return state_.queries.size() >= kMinQueries && state_.seen + vectors / kUnseenOneIn >= vectors;
}

void StandingQueries::get(const StandingQuery& query, float* out) const {
  scan::widen_vector(query.vector.data(), state_.centre.data(), d_, 1, out);
}

// Tells queries of the vectors in an index, which they will never meet.
void StandingQueries::look_back(std::span<StandingQuery> queries, const CodedIndex& index,
                                idx_t add_id) const {
  if (queries.empty() || index.store.shapes().vectors() == 0) return;
  constexpr size_t kPiece = 16;
  parallel_pieces(queries.size(), kPiece, [&](size_t first, size_t end) {
    LookBack older(index);
    std::vector<float> vector(d_);
    for (StandingQuery& query : queries.subspan(first, end - first)) {
      get(query, vector.data());
      older.offer(vector.data(), add_id, query.unmet);
    }
  });
}

StandingQueries::Draw StandingQueries::draw(size_t n, const float* x, const idx_t* ids,
                                            const CodedIndex& index) {
  if (state_.queries.empty()) state_.centre = index.store.centroids().router().mean();
  Draw drawn{.size = index.store.shapes().vectors() + n};
  for (size_t row = 0; row < n; ++row) {
    const auto priority = static_cast<float>(1 / uniform(state_.arrivals + row, kGolden));
    if (priority < bar(drawn.size)) continue;
    const size_t depth =
        uniform(state_.arrivals + row, kRootTwo) < kDeepShare ? kDeepDepth : kDepth;
    drawn.rows.push_back(row);
    drawn.queries.push_back({.vector = std::vector<uint8_t>(scan::narrowed_bytes(d_, 1)),
                             .source = ids[row],
                             .priority = priority,
                             .weight = bar(drawn.size),
                             .met = {depth},
                             .unmet = {unmet_depth(depth)}});
    scan::narrow_vector(x + row * d_, state_.centre.data(), d_, 1,
                        drawn.queries.back().vector.data());
  }
  look_back(drawn.queries, index, 0);
  return drawn;
}

void StandingQueries::thin(size_t vectors) {
  std::erase_if(state_.queries,
                [&](const StandingQuery& query) { return query.priority < bar(vectors); });
  for (StandingQuery& query : state_.queries) query.weight = std::max(query.weight, bar(vectors));
}

void StandingQueries::add(size_t n, const float* x, const idx_t* ids, Draw drawn) {
  if (drawn.queries.empty() && waiting_ids_.size() + n < kMaxWaiting) {
    waiting_.insert(waiting_.end(), x, x + n * d_);
    waiting_ids_.insert(waiting_ids_.end(), ids, ids + n);
  } else {
    flush();
    if (!drawn.queries.empty()) thin(drawn.size);
    if (!drawn.queries.empty() && drawn.size > n) {
      const faiss::IDSelectorBatch replaced(n, ids);
      const Filter filter(replaced);
      std::vector<uint32_t> places;
      for (StandingQuery& query : drawn.queries) query.unmet.forget(filter, places);
    }
    std::ranges::move(drawn.queries, std::back_inserter(state_.queries));
    meet(n, x, ids, drawn.rows);
  }
  state_.seen += n;
  state_.arrivals += n;
}

StandingQueries StandingQueries::merged(const CodedIndex& ours, const StandingQueries& other,
                                        const CodedIndex& theirs, idx_t add_id) const {
  const size_t size = ours.store.shapes().vectors() + theirs.store.shapes().vectors();
  StandingQueries both = *this;
  both.flush();
  both.thin(size);
  both.look_back(both.state_.queries, theirs, add_id);
  StandingQueries guests = other;
  guests.rename([add_id](idx_t id) { return id + add_id; });
  guests.thin(size);
  guests.look_back(guests.state_.queries, ours, 0);
  if (both.state_.queries.empty()) both.state_.centre = guests.state_.centre;
  std::vector<float> vector(d_);
  for (StandingQuery& query : guests.state_.queries) {
    guests.get(query, vector.data());
    scan::narrow_vector(vector.data(), both.state_.centre.data(), d_, 1, query.vector.data());
    both.state_.queries.push_back(std::move(query));
  }
  both.state_.seen += guests.state_.seen;
  both.state_.arrivals += guests.state_.arrivals;
  return both;
}

// The last queries were made from `own_rows`.
void StandingQueries::meet(size_t n, const float* x, const idx_t* ids,
                           std::span<const size_t> own_rows) {
  constexpr size_t kBlockBytes = 1 << 18;  // of 8-bit rows, which then stay in the cache
  constexpr size_t kMinBlock = 512;        // rows, which share the cost of readying a query
  constexpr size_t kPiece = 64;            // queries
  constexpr size_t kBatch = scan::Router::kBatch;
  const size_t block = std::max(kMinBlock, kBlockBytes / d_);
  const size_t older = state_.queries.size() - own_rows.size();
  for (size_t first = 0; first < n && !state_.queries.empty(); first += block) {
    const Arrivals rows(std::min(block, n - first), x + first * d_, ids + first, d_, by_direction_);
    parallel_pieces(state_.queries.size(), kPiece, [&](size_t from, size_t to) {
      Arrivals::Scratch scratch;
      std::vector<float> batch(kBatch * d_);
      for (; from < to; from += kBatch) {
        const size_t count = std::min(kBatch, to - from);
        for (size_t i = 0; i < count; ++i) get(state_.queries[from + i], &batch[i * d_]);
        rows.estimate(count, batch.data(), scratch);
        for (size_t i = 0, q = from; i < count; ++i, ++q) {
          const idx_t* own = q < older ? nullptr : ids + own_rows[q - older];
          rows.offer(i, &batch[i * d_], own, state_.queries[q].met, scratch);
        }
      }
    });
  }
}

void StandingQueries::remove(std::span<const idx_t> ids) {
  state_.seen -= std::min(state_.seen, ids.size());
  if (gone_.size() + ids.size() < kMaxGone &&
      std::ranges::find_first_of(waiting_ids_, ids) == waiting_ids_.end()) {
    gone_.insert(gone_.end(), ids.begin(), ids.end());
  } else {
    flush();
    forget(ids);
  }
}

void StandingQueries::forget(std::span<const idx_t> ids) {
  if (ids.empty()) return;
  const faiss::IDSelectorBatch gone(ids.size(), ids.data());
  const Filter filter(gone);
  const auto is_gone = [&](const StandingQuery& query) { return gone.is_member(query.source); };
  std::erase_if(state_.queries, is_gone);
  std::vector<uint32_t> places;
  for (StandingQuery& query : state_.queries) {
    query.met.forget(filter, places);
    query.unmet.forget(filter, places);
  }
}

void StandingQueries::rename(const std::function<idx_t(idx_t)>& renamed) {
  flush();
  for (StandingQuery& query : state_.queries) {
    query.source = renamed(query.source);
    std::ranges::transform(query.met.ids, query.met.ids.begin(), renamed);
    std::ranges::transform(query.unmet.ids, query.unmet.ids.begin(), renamed);
  }
}

size_t StandingQueries::bytes() const {
  size_t sum = 0;
  for (const StandingQuery& query : state_.queries) {
    sum +=
        sizeof(query) + query.vector.size() +
        (sizeof(float) + sizeof(idx_t)) * (query.met.ids.capacity() + query.unmet.ids.capacity());
  }
  return sum + sizeof(float) * waiting_.capacity() +
         sizeof(idx_t) * (waiting_ids_.capacity() + gone_.capacity());
}

}  // namespace faiss_aps
