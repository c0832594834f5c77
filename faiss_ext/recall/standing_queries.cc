#include "faiss_ext/recall/standing_queries.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "faiss_ext/error.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/scan/narrow_floats.h"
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

StandingQueries StandingQueries::flushed() const {
  StandingQueries copy = *this;
  copy.flush();
  return copy;
}

StandingQueries::State StandingQueries::saved() const {
  State kept = flushed().state_;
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

void StandingQueries::build_router() {
  const size_t count = state_.queries.size();
  std::vector<float> rows(count * d_);
  lengths2_.resize(count);
  for (size_t i = 0; i < count; ++i) {
    get(state_.queries[i], &rows[i * d_]);
    lengths2_[i] = scan::dot(&rows[i * d_], &rows[i * d_], d_);
  }
  router_.emplace(rows.data(), count, d_);  // Only its estimates are used, which need no floats.
}

// Tells queries of the vectors in an index, which they will never meet.
void StandingQueries::look_back(std::span<StandingQuery> queries, const CodedIndex& index,
                                idx_t add_id) const {
  if (queries.empty() || index.store.shapes().vectors() == 0) return;
  parallel_for(queries.size(), [&](size_t i) {
    std::vector<float> query(d_);
    get(queries[i], query.data());
    for (const auto& [distance, position] : index.nearest(query.data(), queries[i].unmet.depth))
      queries[i].unmet.offer(distance, index.store.id_at(position) + add_id);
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
  router_.reset();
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

// The rows in [first, end) that are within a query's horizon.
std::vector<StandingQueries::Offer> StandingQueries::offers(size_t first, size_t end,
                                                            const float* x,
                                                            std::span<const float> limits) const {
  constexpr float kDoubt = 4;  // standard errors
  std::vector<Offer> found;
  scan::Router::Scratch scratch;
  std::vector<float> query(d_);
  for (size_t row = first; row < end; row += scan::Router::kBatch) {
    const size_t batch = std::min(scan::Router::kBatch, end - row);
    std::array<float, scan::Router::kBatch> errors{};
    router_->estimate(batch, x + row * d_, scratch, errors.data());
    for (size_t i = 0; i < batch; ++i) {
      const float* vector = x + (row + i) * d_;
      const float slack = kDoubt * errors[i] + (by_direction_ ? scan::dot(vector, vector, d_) : 0);
      for (const uint32_t q : router_->below(i, limits, slack, scratch)) {
        get(state_.queries[q], query.data());
        const float distance = distance_between(query.data(), vector, d_, by_direction_);
        found.push_back({q, row + i, distance});
      }
    }
  }
  return found;
}

// The last queries were made from `own_rows`.
void StandingQueries::meet(size_t n, const float* x, const idx_t* ids,
                           std::span<const size_t> own_rows) {
  constexpr size_t kPiece = 32;
  constexpr size_t kLargestBlock = 8192;
  if (n == 0 || state_.queries.empty()) return;
  if (!router_) build_router();
  std::vector<float> limits(state_.queries.size());
  const size_t older = limits.size() - own_rows.size();
  const size_t met = own_rows.empty() ? state_.seen : 0;
  // Blocks start small, because the horizons close in fast at first.
  for (size_t first = 0, block = 0; first < n; first += block) {
    block = std::min(n - first, std::clamp(met + first, 2 * kPiece, kLargestBlock));
    for (size_t q = 0; q < limits.size(); ++q) {
      // As a squared distance, less the length of the vector: -2 <q, x> = |q - x|^2 - |q|^2 -
      // |x|^2.
      const float horizon = state_.queries[q].met.horizon;
      limits[q] = by_direction_ ? 2 * horizon + lengths2_[q] : horizon;
    }
    std::vector<std::vector<Offer>> pieces((block + kPiece - 1) / kPiece);
    parallel_pieces(block, kPiece, [&](size_t from, size_t to) {
      pieces[from / kPiece] = offers(first + from, first + to, x, limits);
    });
    for (const std::vector<Offer>& piece : pieces) {
      for (const auto [q, row, distance] : piece) {
        if (q < older || row != own_rows[q - older])
          state_.queries[q].met.offer(distance, ids[row]);
      }
    }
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
  if (std::erase_if(state_.queries, is_gone) > 0) router_.reset();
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
  size_t sum = router_ ? router_->bytes() : 0;
  for (const StandingQuery& query : state_.queries) {
    sum +=
        sizeof(query) + query.vector.size() +
        (sizeof(float) + sizeof(idx_t)) * (query.met.ids.capacity() + query.unmet.ids.capacity());
  }
  return sum + sizeof(float) * waiting_.capacity() +
         sizeof(idx_t) * (waiting_ids_.capacity() + gone_.capacity());
}

}  // namespace faiss_aps
