#include "faiss_ext/recall/standing_queries.h"

#include <absl/crc/crc32c.h>
#include <boost/unordered/unordered_flat_set.hpp>

#include <algorithm>
#include <array>
#include <utility>

#include "faiss_ext/error.h"
#include "faiss_ext/probe/results.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/sampling.h"
#include "faiss_ext/scan/narrow_floats.h"
#include "faiss_ext/store/codec.h"
#include "faiss_ext/store/filter.h"

namespace faiss_aps {
namespace {

using faiss::idx_t;

// A thousand put the ceiling at k = 10 within 0.012, nineteen times in twenty.
constexpr size_t kQueries = 1000;
constexpr size_t kLeastQueries = 50;
constexpr size_t kLeastSample = 500;
// Each keeps more neighbours than it is asked for, as some will be removed. A few serve large k.
constexpr size_t kDepth = 32;
constexpr size_t kDeepQueries = 120;
constexpr size_t kDeepDepth = 160;
// Fewer adds and removals than these wait.
constexpr size_t kMostWaiting = 64;
constexpr size_t kMostGone = 1024;

uint32_t checksum(const float* x, size_t d) {
  return static_cast<uint32_t>(
      absl::ComputeCrc32c({reinterpret_cast<const char*>(x), sizeof(float) * d}));
}

void insert(StandingQuery& query, float key, idx_t id) {
  if (!(key < query.horizon)) return;
  const ptrdiff_t at = std::ranges::upper_bound(query.keys, key) - query.keys.begin();
  query.keys.insert(query.keys.begin() + at, key);
  query.ids.insert(query.ids.begin() + at, id);
  if (query.keys.size() <= query.depth) return;
  query.horizon = query.keys.back();
  query.keys.pop_back();
  query.ids.pop_back();
}

}  // namespace

size_t StandingQuery::hits(size_t k, std::span<const idx_t> found) const {
  const auto right =
      std::span(ids).first(std::ranges::upper_bound(keys, keys[k - 1]) - keys.begin());
  return std::ranges::count_if(found.first(std::min(k, found.size())), [&](idx_t id) {
    return std::ranges::find(right, id) != right.end();
  });
}

StandingQueries::StandingQueries(size_t d, bool by_direction, State state)
    : d_(d), by_direction_(by_direction), state_(std::move(state)) {
  if (state_.early.size() != state_.early_ids.size() * d)
    fail("the saved first vectors are damaged");
  for (StandingQuery& query : state_.queries) {
    if (state_.centre.size() != d || query.vector.size() != scan::narrowed_bytes(d, 1) ||
        query.keys.size() != query.ids.size() || !std::ranges::is_sorted(query.keys)) {
      fail("the saved standing queries are damaged");
    }
  }
  build_router();
}

void StandingQueries::catch_up() {
  forget(gone_);
  gone_.clear();
  meet(waiting_ids_.size(), waiting_.data(), waiting_ids_.data());
  waiting_.clear();
  waiting_ids_.clear();
}

StandingQueries StandingQueries::caught_up() const {
  StandingQueries copy = *this;
  copy.catch_up();
  return copy;
}

StandingQueries::State StandingQueries::saved() const {
  State kept = caught_up().state_;
  std::erase_if(kept.queries, [](const StandingQuery& query) { return query.source_removed; });
  return kept;
}

bool StandingQueries::saw_all(size_t vectors) const {
  constexpr size_t kOneIn = 100;
  return state_.seen + vectors / kOneIn >= vectors;
}

bool StandingQueries::speak_for(size_t vectors) const {
  return state_.queries.size() >= kLeastQueries && saw_all(vectors);
}

void StandingQueries::get(size_t i, float* out) const {
  scan::widen_vector(state_.queries[i].vector.data(), state_.centre.data(), d_, 1, out);
}

void StandingQueries::build_router() {
  const size_t count = state_.queries.size();
  router_.reset();
  if (count == 0) return;
  std::vector<float> rows(count * d_);
  lengths2_.resize(count);
  for (size_t i = 0; i < count; ++i) {
    get(i, &rows[i * d_]);
    lengths2_[i] = scan::dot(&rows[i * d_], &rows[i * d_], d_);
  }
  router_.emplace(rows.data(), count, d_);  // Only its estimates are used, which need no floats.
}

void StandingQueries::seed(size_t n, const float* x) {
  const std::vector<size_t> rows = draw_distinct(n, kQueries);
  State fresh{.centre = std::vector<float>(d_)};
  for (const size_t row : rows) {
    for (size_t j = 0; j < d_; ++j)
      fresh.centre[j] += x[row * d_ + j] / static_cast<float>(rows.size());
  }
  for (const size_t row : rows) {
    const size_t depth = fresh.queries.size() < kDeepQueries ? kDeepDepth : kDepth;
    StandingQuery& query = fresh.queries.emplace_back(
        StandingQuery{.vector = std::vector<uint8_t>(scan::narrowed_bytes(d_, 1)),
                      .source_checksum = checksum(x + row * d_, d_),
                      .depth = depth,
                      .horizon = probe::kInfinity});
    scan::narrow_vector(x + row * d_, fresh.centre.data(), d_, 1, query.vector.data());
    query.keys.reserve(depth + 1);
    query.ids.reserve(depth + 1);
  }
  state_ = std::move(fresh);
  gone_.clear();
  waiting_.clear();
  waiting_ids_.clear();
  build_router();
}

void StandingQueries::add(size_t n, const float* x, const idx_t* ids, size_t before) {
  if (before == 0 && n >= (state_.queries.size() < kLeastSample ? kLeastSample : 2 * kQueries)) {
    seed(n, x);  // What is added speaks for the data better than what it was trained on.
  } else if (state_.queries.size() < kLeastSample && before == state_.early_ids.size()) {
    state_.early.insert(state_.early.end(), x, x + n * d_);
    state_.early_ids.insert(state_.early_ids.end(), ids, ids + n);
    if (state_.early_ids.size() < kLeastSample) return;
    const std::vector<float> rows = std::move(state_.early);
    const std::vector<idx_t> all_ids = std::move(state_.early_ids);
    seed(all_ids.size(), rows.data());
    meet(all_ids.size(), rows.data(), all_ids.data());
    state_.seen = all_ids.size();
    return;
  }
  if (waiting_ids_.size() + n < kMostWaiting) {
    waiting_.insert(waiting_.end(), x, x + n * d_);
    waiting_ids_.insert(waiting_ids_.end(), ids, ids + n);
  } else {
    catch_up();
    meet(n, x, ids);
  }
  state_.seen += n;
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
        get(q, query.data());
        const float key = key_between(query.data(), vector, d_, by_direction_);
        found.push_back({q, row + i, key});
      }
    }
  }
  return found;
}

// Finds the vectors that queries were made from. Returns each query's row among these, or n.
std::vector<size_t> StandingQueries::link_sources(size_t n, const float* x, const idx_t* ids) {
  std::vector<size_t> rows(state_.queries.size(), n);
  const auto link = [&](size_t q, size_t row) {
    state_.queries[q].source = ids[rows[q] = row];
    state_.queries[q].source_removed = false;
  };
  // A few rows are quicker to look for than a map is to build.
  constexpr size_t kFewRows = 16;
  std::vector<std::pair<uint32_t, size_t>> unlinked;
  for (size_t q = 0; q < rows.size(); ++q) {
    if (!state_.queries[q].source) unlinked.emplace_back(state_.queries[q].source_checksum, q);
  }
  boost::unordered_flat_set<uint32_t> wanted;
  for (size_t i = 0; n > kFewRows && i < unlinked.size(); ++i) wanted.insert(unlinked[i].first);
  for (size_t row = 0; row < n && !unlinked.empty(); ++row) {
    const uint32_t own = checksum(x + row * d_, d_);
    if (n > kFewRows && wanted.erase(own) == 0) continue;
    for (const auto& [sum, q] : unlinked) {
      if (sum == own && rows[q] == n) link(q, row);
    }
  }
  return rows;
}

void StandingQueries::meet(size_t n, const float* x, const idx_t* ids) {
  constexpr size_t kPiece = 32;
  constexpr size_t kLargestBlock = 8192;
  if (n == 0) return;
  std::vector<float> limits(state_.queries.size());
  const std::vector<size_t> own_rows = link_sources(n, x, ids);
  // Blocks start small, because the horizons close in fast at first.
  for (size_t first = 0, block = 0; router_ && first < n; first += block) {
    block = std::min(n - first, std::clamp(state_.seen + first, 2 * kPiece, kLargestBlock));
    for (size_t q = 0; q < limits.size(); ++q) {
      // As a squared distance, less the length of the vector: -2 <q, x> = |q - x|^2 - |q|^2 -
      // |x|^2.
      const float horizon = state_.queries[q].horizon;
      limits[q] = by_direction_ ? 2 * horizon + lengths2_[q] : horizon;
    }
    std::vector<std::vector<Offer>> pieces((block + kPiece - 1) / kPiece);
    parallel_pieces(block, kPiece, [&](size_t from, size_t to) {
      pieces[from / kPiece] = offers(first + from, first + to, x, limits);
    });
    for (const std::vector<Offer>& piece : pieces) {
      for (const auto [q, row, key] : piece) {
        if (row != own_rows[q]) insert(state_.queries[q], key, ids[row]);
      }
    }
  }
}

void StandingQueries::remove(std::span<const idx_t> ids) {
  state_.seen -= std::min(state_.seen, ids.size());
  for (size_t i = state_.early_ids.size(); i-- > 0;) {
    if (std::ranges::find(ids, state_.early_ids[i]) == ids.end()) continue;
    state_.early_ids.erase(state_.early_ids.begin() + static_cast<ptrdiff_t>(i));
    state_.early.erase(state_.early.begin() + static_cast<ptrdiff_t>(i * d_),
                       state_.early.begin() + static_cast<ptrdiff_t>((i + 1) * d_));
  }
  if (gone_.size() + ids.size() < kMostGone &&
      std::ranges::find_first_of(waiting_ids_, ids) == waiting_ids_.end()) {
    gone_.insert(gone_.end(), ids.begin(), ids.end());
  } else {
    catch_up();
    forget(ids);
  }
}

void StandingQueries::forget(std::span<const idx_t> ids) {
  if (ids.empty()) return;
  const faiss::IDSelectorBatch gone(ids.size(), ids.data());
  const Filter filter(gone);
  std::vector<uint32_t> places;
  for (StandingQuery& query : state_.queries) {
    if (query.source && gone.is_member(*query.source)) {
      query.source.reset();
      query.source_removed = true;
    }
    places.resize(query.ids.size() + Filter::kOverhang);
    for (size_t i = filter.select(query.ids, places.data()); i-- > 0;) {
      query.keys.erase(query.keys.begin() + places[i]);
      query.ids.erase(query.ids.begin() + places[i]);
    }
  }
}

void StandingQueries::rename(const std::function<idx_t(idx_t)>& renamed) {
  catch_up();
  for (StandingQuery& query : state_.queries) {
    if (query.source) query.source = renamed(*query.source);
    std::ranges::transform(query.ids, query.ids.begin(), renamed);
  }
  std::ranges::transform(state_.early_ids, state_.early_ids.begin(), renamed);
}

size_t StandingQueries::bytes() const {
  size_t sum = router_ ? router_->bytes() : 0;
  for (const StandingQuery& query : state_.queries) {
    sum += sizeof(query) + query.vector.size() +
           (sizeof(float) + sizeof(idx_t)) * query.ids.capacity();
  }
  return sum + sizeof(float) * (state_.early.capacity() + waiting_.capacity()) +
         sizeof(idx_t) * (state_.early_ids.capacity() + waiting_ids_.capacity() + gone_.capacity());
}

}  // namespace faiss_aps
