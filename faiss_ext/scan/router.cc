#include "faiss_ext/scan/router.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

#include "faiss_ext/scan/distance.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "faiss_ext/scan/router.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "faiss_ext/scan/shortlist-inl.h"

#ifndef FAISS_APS_ROUTER_TYPES
#define FAISS_APS_ROUTER_TYPES
namespace faiss_aps::scan {

// Without a dot-product instruction, products are summed in 16 bits, for this many coordinates at a
// time: the first two of each four in one sum, and the other two in another.
constexpr size_t kChunk = 64;

// The most that one level may be, and the most length that those of one 16-bit sum may have before
// rounding adds up to 3. The product of the lengths, 128 * 255, bounds the sum.
struct Range {
  float level;
  float length;
};
// Centroids get 7 bits, stored from 1 to 127, so that two products fit 16 bits as they are stored.
constexpr Range kCentroidRange{63, 125};
constexpr int kCentroidZero = 64;
constexpr Range kQueryRange{127, 252};

struct Quantised {
  int8_t* levels;   // padded to whole chunks
  int16_t* starts;  // what each 16-bit sum must start from, to undo kCentroidZero
  float step = 0;
  float squared_norm = 0;
  int32_t level_sum = 0;
};

}  // namespace faiss_aps::scan
#endif

HWY_BEFORE_NAMESPACE();
namespace faiss_aps::scan::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, 16>;
using Sums = hn::RebindToSigned<Floats>;

// Rounds x - mean to whole steps. `mean` and `centred` are padded to whole chunks.
void quantise(const float* x, const float* mean, size_t d, Range range, float* centred,
              Quantised& out) {
  const Floats df;
  const Sums di;
  const hn::Rebind<int8_t, Floats> d8;
  const auto second = hn::TestBit(hn::Iota(di, 0), hn::Set(di, 2));
  auto largest = hn::Set(df, range.level * std::numeric_limits<float>::min());
  float longest2 = 0;
  out.squared_norm = 0;
  for (size_t chunk = 0; chunk < d; chunk += kChunk) {
    auto squares = hn::Zero(df);
    for (size_t i = chunk; i < chunk + kChunk; i += hn::Lanes(df)) {
      const size_t at = std::min(i, d);
      const auto given =
          i + hn::Lanes(df) <= d ? hn::LoadU(df, x + i) : hn::LoadN(df, x + at, d - at);
      const auto v = hn::Sub(given, hn::LoadU(df, mean + i));
      hn::StoreU(v, df, centred + i);
      largest = hn::Max(largest, hn::Abs(v));
      squares = hn::MulAdd(v, v, squares);
    }
    const float both = hn::ReduceSum(df, squares);
    const float one = hn::ReduceSum(df, hn::IfThenElseZero(hn::RebindMask(df, second), squares));
    longest2 = std::max({longest2, one, both - one});
    out.squared_norm += both;
  }
  out.step = std::max(hn::ReduceMax(df, largest) / range.level, std::sqrt(longest2) / range.length);
  const auto per_step = hn::Set(df, 1 / out.step);
  out.level_sum = 0;
  for (size_t chunk = 0; chunk < d; chunk += kChunk) {
    auto sum = hn::Zero(di);
    for (size_t i = chunk; i < chunk + kChunk; i += hn::Lanes(df)) {
      const auto level = hn::NearestInt(hn::Mul(hn::LoadU(df, centred + i), per_step));
      sum = hn::Add(sum, level);
      hn::StoreU(hn::DemoteTo(d8, level), d8, out.levels + i);
    }
    const int32_t both = hn::ReduceSum(di, sum);
    const int32_t one = hn::ReduceSum(di, hn::IfThenElseZero(second, sum));
    out.starts[2 * chunk / kChunk] = static_cast<int16_t>(-kCentroidZero * (both - one));
    out.starts[2 * chunk / kChunk + 1] = static_cast<int16_t>(-kCentroidZero * one);
    out.level_sum += both;
  }
}

constexpr bool kShortSums = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL;

HWY_INLINE hn::Vec<Sums> broadcast(const void* four_bytes) {
  int32_t word = 0;
  std::memcpy(&word, four_bytes, sizeof(word));
  return hn::Set(Sums(), word);
}

// Adds the products of quads [quad, end) to `sums`: kWide registers of centroids for each query.
template <size_t kWide, size_t kSums>
HWY_INLINE void add_products(const uint8_t* row, const Quantised* queries, size_t quad, size_t end,
                             std::array<hn::Vec<Sums>, kSums>& sums) {
  const Sums di;
  const hn::Repartition<uint8_t, Sums> du8;
  const hn::Repartition<int8_t, Sums> di8;
  const hn::Repartition<int16_t, Sums> d16;
  for (row += 4 * Router::kTile * quad; quad < end; ++quad, row += 4 * Router::kTile) {
    HWY_UNROLL(16)
    for (size_t i = 0; i < kSums; ++i) {
      const auto centroids = hn::Load(du8, row + i % kWide * hn::Lanes(du8));
      const auto query = hn::BitCast(di8, broadcast(queries[i / kWide].levels + 4 * quad));
      if constexpr (kShortSums) {
        const auto pairs = hn::SatWidenMulPairwiseAdd(d16, centroids, query);
        sums[i] = hn::BitCast(di, hn::Add(hn::BitCast(d16, sums[i]), pairs));
      } else {
        sums[i] = hn::SumOfMulQuadAccumulate(di, centroids, query, sums[i]);
      }
    }
  }
}

template <size_t kQueries>
HWY_INLINE void multiply(const Router::Table& table, const Quantised* queries, bool backwards,
                         float* out) {
  const Floats df;
  const Sums di;
  const hn::Repartition<int16_t, Sums> d16;
  constexpr size_t kLanes = hn::MaxLanes(di);
  // As many registers of centroids as leave room for all the sums.
  constexpr size_t kWide = std::min(Router::kTile / kLanes, HWY_REGISTERS / 2 / kQueries);
  for (size_t done = 0; done < table.padded; done += kWide * kLanes) {
    const size_t first = backwards ? table.padded - done - kWide * kLanes : done;
    const size_t lane = first % Router::kTile;
    const uint8_t* row = &table.levels[4 * ((first - lane) * table.quads + lane)];
    std::array<hn::Vec<Sums>, kQueries * kWide> sums;
    HWY_UNROLL(16)
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i] = hn::Set(di, kShortSums ? 0 : -kCentroidZero * queries[i / kWide].level_sum);
    if constexpr (kShortSums) {
      for (size_t quad = 0; quad < table.quads; quad += kChunk / 4) {
        decltype(sums) pairs;
        HWY_UNROLL(16)
        for (size_t i = 0; i < sums.size(); ++i)
          pairs[i] = broadcast(queries[i / kWide].starts + 8 * quad / kChunk);
        add_products<kWide>(row, queries, quad, std::min(table.quads, quad + kChunk / 4), pairs);
        HWY_UNROLL(16)
        for (size_t i = 0; i < sums.size(); ++i)
          sums[i] = hn::Add(
              sums[i], hn::WidenMulPairwiseAdd(di, hn::BitCast(d16, pairs[i]), hn::Set(d16, 1)));
      }
    } else {
      add_products<kWide>(row, queries, 0, table.quads, sums);
    }
    HWY_UNROLL(16)
    for (size_t i = 0; i < sums.size(); ++i) {
      const Quantised& query = queries[i / kWide];
      const size_t at = first + i % kWide * kLanes;
      const auto product = hn::Mul(hn::ConvertTo(df, sums[i]), hn::LoadU(df, &table.steps[at]));
      const auto norms =
          hn::Add(hn::LoadU(df, &table.squared_norms[at]), hn::Set(df, query.squared_norm));
      hn::StoreU(hn::MulAdd(product, hn::Set(df, -2 * query.step), norms), df,
                 out + i / kWide * table.padded + at);
    }
  }
}

void estimate_all(const Router::Table& table, size_t n, const Quantised* queries, float* out) {
  // Every other pass runs backwards, and so starts with what the last one left in the cache.
  thread_local bool backwards = false;
  backwards = !backwards;
  if (n == 1) {
    multiply<1>(table, queries, backwards, out);
  } else {
    multiply<Router::kBatch>(table, queries, backwards, out);
  }
}

// Lists the distances that are within `margin` of the least, or no more than `floor`.
size_t find_close(const float* distances, size_t padded, float margin, float floor,
                  uint32_t* close) {
  const Floats df;
  std::array<hn::Vec<Floats>, 4> least;
  least.fill(hn::Inf(df));
  for (size_t i = 0; i < padded;) {
    HWY_UNROLL(4)
    for (auto& own : least) {
      own = hn::Min(own, hn::LoadU(df, distances + i));
      i += hn::Lanes(df);
    }
  }
  const float nearest =
      hn::ReduceMin(df, hn::Min(hn::Min(least[0], least[1]), hn::Min(least[2], least[3])));
  const auto limit = hn::Set(df, std::max(nearest + margin, floor));
  size_t n = 0;
  for (size_t first = 0; first < padded; first += kWord) {
    uint64_t found = 0;
    HWY_UNROLL(8)
    for (size_t i = 0; i < kWord; i += hn::Lanes(df))
      found |= hn::BitsFromMask(df, hn::Le(hn::LoadU(df, distances + first + i), limit)) << i;
    for_each_bit(found, [&](uint32_t i) { close[n++] = first + i; });
  }
  return n;
}

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faiss_aps::scan {

HWY_EXPORT(quantise);
HWY_EXPORT(estimate_all);
HWY_EXPORT(find_close);

// A centroid within this many of the largest standard errors of the nearest may be the nearest.
constexpr float kDoubt = 5;

Router::Router(const float* centroids, size_t count, size_t d)
    : centroids_(centroids),
      count_(count),
      d_(d),
      mean_(d),
      padded_mean_(hwy::RoundUpTo(d, kChunk)) {
  std::vector<double> sum(d);
  for (size_t c = 0; c < count; ++c) {
    for (size_t j = 0; j < d; ++j) sum[j] += centroids[c * d + j];
  }
  for (size_t j = 0; j < d; ++j) mean_[j] = static_cast<float>(sum[j] / static_cast<double>(count));
  std::ranges::copy(mean_, padded_mean_.begin());

  table_.quads = hwy::DivCeil(d, 4);
  resize(centroids, count);
  for (size_t c = 0; c < count; ++c) update(c);
}

void Router::resize(const float* centroids, size_t count) {
  centroids_ = centroids;
  count_ = count;
  table_.padded = hwy::RoundUpTo(count, kTile);
  table_.levels.resize(4 * table_.quads * table_.padded, kCentroidZero);
  table_.steps.resize(table_.padded);
  table_.squared_norms.resize(count);
  table_.squared_norms.resize(table_.padded, std::numeric_limits<float>::infinity());
  make_room(own_scratch_);
}

void Router::make_room(Scratch& scratch) const {
  scratch.centred.resize(padded_mean_.size());
  scratch.levels.resize(kBatch * padded_mean_.size());
  scratch.starts.resize(2 * scratch.levels.size() / kChunk);
}

void Router::update(size_t c) {
  Quantised centroid{own_scratch_.levels.data(), own_scratch_.starts.data()};
  HWY_DYNAMIC_DISPATCH(quantise)
  (centroids_ + c * d_, padded_mean_.data(), d_, kCentroidRange, own_scratch_.centred.data(),
   centroid);
  uint8_t* column = &table_.levels[4 * (c / kTile * kTile * table_.quads + c % kTile)];
  for (size_t j = 0; j < padded_mean_.size(); ++j) centroid.levels[j] += kCentroidZero;
  for (size_t quad = 0; quad < table_.quads; ++quad)
    std::memcpy(column + 4 * kTile * quad, centroid.levels + 4 * quad, 4);
  table_.steps[c] = centroid.step;
  table_.squared_norms[c] = centroid.squared_norm;
  largest_step_ = std::max(largest_step_, centroid.step);
  largest_norm_ = std::max(largest_norm_, std::sqrt(centroid.squared_norm));
}

void Router::estimate(size_t n, const float* x, Scratch& scratch, float* errors) const {
  make_room(scratch);
  scratch.distances.resize((n == 1 ? 1 : kBatch) * table_.padded);
  scratch.close.resize(table_.padded + kTile);
  std::array<Quantised, kBatch> queries;
  for (size_t i = 0, at = 0; i < kBatch; ++i, at += padded_mean_.size())
    queries[i] = {&scratch.levels[at], &scratch.starts[2 * at / kChunk]};
  for (size_t i = 0; i < n; ++i) {
    HWY_DYNAMIC_DISPATCH(quantise)
    (x + i * d_, padded_mean_.data(), d_, kQueryRange, scratch.centred.data(), queries[i]);
    // Rounding has variance step^2 / 12 in each coordinate, and the distance holds the product
    // twice.
    errors[i] =
        (largest_step_ * std::sqrt(queries[i].squared_norm) + queries[i].step * largest_norm_) /
        std::numbers::sqrt3_v<float>;
  }
  HWY_DYNAMIC_DISPATCH(estimate_all)
  (table_, n, queries.data(), scratch.distances.data());
}

std::span<float> Router::distances(const float* query, Scratch& scratch) const {
  float error = 0;
  estimate(1, query, scratch, &error);
  return refine(0, query, error, scratch);
}

std::span<float> Router::refine(size_t i, const float* query, float error, Scratch& scratch) const {
  constexpr float kResolved = 30;  // standard errors: beyond it a distance is good to 3%
  const std::span<float> own = estimates(i, scratch);
  const size_t n = HWY_DYNAMIC_DISPATCH(find_close)(own.data(), table_.padded, kDoubt * error,
                                                    kResolved * error, scratch.close.data());
  for (const uint32_t c : std::span(scratch.close).first(n))
    own[c] = squared_distance(query, centroids_ + c * d_, d_);
  return own;
}

void Router::assign(size_t n, const float* x, int64_t* nearest, float* distances,
                    Scratch& scratch) const {
  for (size_t first = 0; first < n; first += kBatch) {
    const size_t batch = std::min(kBatch, n - first);
    std::array<float, kBatch> errors{};
    estimate(batch, x + first * d_, scratch, errors.data());
    for (size_t i = 0; i < batch; ++i) {
      const size_t row = first + i;
      const size_t close =
          HWY_DYNAMIC_DISPATCH(find_close)(&scratch.distances[i * table_.padded], table_.padded,
                                           kDoubt * errors[i], 0, scratch.close.data());
      nearest[row] = 0;
      distances[row] = std::numeric_limits<float>::infinity();
      for (const uint32_t c : std::span(scratch.close).first(close)) {
        const float distance = squared_distance(x + row * d_, centroids_ + c * d_, d_);
        if (distance < distances[row]) {
          distances[row] = distance;
          nearest[row] = c;
        }
      }
    }
  }
}

size_t Router::bytes() const {
  return table_.levels.size() + sizeof(float) * (2 * table_.padded + d_);
}

}  // namespace faiss_aps::scan
#endif
