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

#ifndef FAISS_APS_ROUTER_TYPES
#define FAISS_APS_ROUTER_TYPES
namespace faiss_aps::scan {

// Centroids get 7 bits, stored from 1 to 127, so that two products fit a signed 16-bit sum.
constexpr int kCentroidLevels = 63;
constexpr int kCentroidZero = 64;
constexpr int kQueryLevels = 127;

struct Quantised {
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

// Rounds x - mean to whole steps, at most `most` of them. Both outputs are padded to 16.
Quantised quantise(const float* x, const float* mean, size_t d, int most, float* centred,
                   int8_t* levels) {
  const Floats df;
  const hn::Rebind<int8_t, Floats> d8;
  auto largest = hn::Set(df, kQueryLevels * std::numeric_limits<float>::min());
  auto squares = hn::Zero(df);
  for (size_t i = 0; i < d; i += hn::Lanes(df)) {
    const auto v = hn::Sub(hn::LoadN(df, x + i, d - i), hn::LoadN(df, mean + i, d - i));
    hn::StoreU(v, df, centred + i);
    largest = hn::Max(largest, hn::Abs(v));
    squares = hn::MulAdd(v, v, squares);
  }
  const float step = hn::ReduceMax(df, largest) / static_cast<float>(most);
  auto sum = hn::Zero(Sums());
  for (size_t i = 0; i < d; i += hn::Lanes(df)) {
    const auto level = hn::NearestInt(hn::Mul(hn::LoadU(df, centred + i), hn::Set(df, 1 / step)));
    sum = hn::Add(sum, level);
    hn::StoreU(hn::DemoteTo(d8, level), d8, levels + i);
  }
  return {step, hn::ReduceSum(df, squares), hn::ReduceSum(Sums(), sum)};
}

template <class U8, class I8>
HWY_INLINE hn::Vec<Sums> add_quads(U8 centroids, I8 query, hn::Vec<Sums> sum) {
#if HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL
  // Without a dot-product instruction, the 7-bit levels allow this shorter way.
  const hn::Repartition<int16_t, Sums> d16;
  const auto pairs = hn::SatWidenMulPairwiseAdd(d16, centroids, query);
  return hn::Add(sum, hn::WidenMulPairwiseAdd(Sums(), pairs, hn::Set(d16, 1)));
#else
  return hn::SumOfMulQuadAccumulate(Sums(), centroids, query, sum);
#endif
}

template <size_t kQueries>
HWY_INLINE void multiply(const Router::Table& table, const int8_t* levels, size_t stride,
                         const Quantised* queries, float* out) {
  const Floats df;
  const Sums di;
  const hn::Repartition<uint8_t, Sums> du8;
  const hn::Repartition<int8_t, Sums> di8;
  constexpr size_t kLanes = hn::MaxLanes(di);
  // As many registers of centroids as leave room for all the sums.
  constexpr size_t kWide = kQueries == 1 || HWY_REGISTERS >= 32 ? 4 : 2;
  for (size_t first = 0; first < table.padded; first += kWide * kLanes) {
    const size_t lane = first % Router::kTile;
    const uint8_t* row = &table.levels[4 * ((first - lane) * table.quads + lane)];
    std::array<hn::Vec<Sums>, kQueries * kWide> sums;
    HWY_UNROLL(16)
    for (size_t i = 0; i < sums.size(); ++i) {
      sums[i] = hn::Set(di, -kCentroidZero * queries[i / kWide].level_sum);
    }
    for (size_t quad = 0; quad < table.quads; ++quad, row += 4 * Router::kTile) {
      HWY_UNROLL(16)
      for (size_t i = 0; i < sums.size(); ++i) {
        int32_t four = 0;
        std::memcpy(&four, levels + i / kWide * stride + 4 * quad, sizeof(four));
        sums[i] = add_quads(hn::Load(du8, row + i % kWide * 4 * kLanes),
                            hn::BitCast(di8, hn::Set(di, four)), sums[i]);
      }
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

void estimate_all(const Router::Table& table, size_t n, const int8_t* levels, size_t stride,
                  const Quantised* queries, float* out) {
  if (n == 1) {
    multiply<1>(table, levels, stride, queries, out);
  } else {
    multiply<Router::kBatch>(table, levels, stride, queries, out);
  }
}

// Lists the distances that are within `margin` of the least, or no more than `floor`.
size_t find_close(const float* distances, size_t padded, float margin, float floor,
                  uint32_t* close) {
  const Floats df;
  const hn::RebindToUnsigned<Floats> du;
  auto least = hn::Inf(df);
  for (size_t i = 0; i < padded; i += 2 * hn::Lanes(df)) {
    least = hn::Min(
        least, hn::Min(hn::LoadU(df, distances + i), hn::LoadU(df, distances + i + hn::Lanes(df))));
  }
  const auto limit = hn::Set(df, std::max(hn::ReduceMin(df, least) + margin, floor));
  size_t n = 0;
  for (size_t i = 0; i < padded; i += hn::Lanes(df)) {
    const auto in = hn::RebindMask(du, hn::Le(hn::LoadU(df, distances + i), limit));
    n += hn::CompressStore(hn::Iota(du, i), in, du, close + n);
  }
  return n;
}

size_t find_below(const float* distances, std::span<const float> limits, float slack,
                  uint32_t* below) {
  const Floats df;
  const hn::RebindToUnsigned<Floats> du;
  size_t n = 0;
  for (size_t i = 0; i < limits.size();
       i += hn::Lanes(df)) {  // The padding's distances are infinite.
    const auto limit = hn::Add(hn::LoadN(df, &limits[i], limits.size() - i), hn::Set(df, slack));
    n += hn::CompressStore(hn::Iota(du, i),
                           hn::RebindMask(du, hn::Lt(hn::LoadU(df, distances + i), limit)), du,
                           below + n);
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
HWY_EXPORT(find_below);

// A centroid within this many of the largest standard errors of the nearest may be the nearest.
constexpr float kDoubt = 5;

Router::Router(const float* centroids, size_t count, size_t d)
    : centroids_(centroids), count_(count), d_(d), mean_(d) {
  std::vector<double> sum(d);
  for (size_t c = 0; c < count; ++c) {
    for (size_t j = 0; j < d; ++j) sum[j] += centroids[c * d + j];
  }
  for (size_t j = 0; j < d; ++j) mean_[j] = static_cast<float>(sum[j] / static_cast<double>(count));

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
  centred_.resize(hwy::RoundUpTo(d_, 16));
  levels_.resize(centred_.size());
}

void Router::update(size_t c) {
  const Quantised centroid = HWY_DYNAMIC_DISPATCH(quantise)(
      centroids_ + c * d_, mean_.data(), d_, kCentroidLevels, centred_.data(), levels_.data());
  uint8_t* column = &table_.levels[4 * (c / kTile * kTile * table_.quads + c % kTile)];
  for (size_t j = 0; j < d_; ++j) column[j / 4 * 4 * kTile + j % 4] = levels_[j] + kCentroidZero;
  table_.steps[c] = centroid.step;
  table_.squared_norms[c] = centroid.squared_norm;
  largest_step_ = std::max(largest_step_, centroid.step);
  largest_norm_ = std::max(largest_norm_, std::sqrt(centroid.squared_norm));
}

void Router::estimate(size_t n, const float* x, Scratch& scratch, float* errors) const {
  const size_t stride = hwy::RoundUpTo(d_, 16);
  scratch.centred.resize(stride);
  scratch.levels.resize(kBatch * stride);
  scratch.distances.resize((n == 1 ? 1 : kBatch) * table_.padded);
  scratch.close.resize(table_.padded + kTile);
  std::array<Quantised, kBatch> queries;
  for (size_t i = 0; i < n; ++i) {
    queries[i] =
        HWY_DYNAMIC_DISPATCH(quantise)(x + i * d_, mean_.data(), d_, kQueryLevels,
                                       scratch.centred.data(), &scratch.levels[i * stride]);
    // Rounding has variance step^2 / 12 in each coordinate, and the distance holds the product
    // twice.
    errors[i] =
        (largest_step_ * std::sqrt(queries[i].squared_norm) + queries[i].step * largest_norm_) /
        std::numbers::sqrt3_v<float>;
  }
  HWY_DYNAMIC_DISPATCH(estimate_all)
  (table_, n, scratch.levels.data(), stride, queries.data(), scratch.distances.data());
}

std::span<float> Router::distances(const float* query, Scratch& scratch) const {
  constexpr float kResolved = 30;  // standard errors: beyond it a distance is good to 3%
  float error = 0;
  estimate(1, query, scratch, &error);
  const size_t n =
      HWY_DYNAMIC_DISPATCH(find_close)(scratch.distances.data(), table_.padded, kDoubt * error,
                                       kResolved * error, scratch.close.data());
  for (const uint32_t c : std::span(scratch.close).first(n)) {
    scratch.distances[c] = squared_distance(query, centroids_ + c * d_, d_);
  }
  return std::span(scratch.distances).first(count_);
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

std::span<const uint32_t> Router::below(size_t i, std::span<const float> limits, float slack,
                                        Scratch& scratch) const {
  return std::span(scratch.close)
      .first(HWY_DYNAMIC_DISPATCH(find_below)(&scratch.distances[i * table_.padded], limits, slack,
                                              scratch.close.data()));
}

size_t Router::bytes() const {
  return table_.levels.size() + sizeof(float) * (2 * table_.padded + d_);
}

}  // namespace faiss_aps::scan
#endif
