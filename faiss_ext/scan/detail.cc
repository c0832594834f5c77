#include "faiss_ext/scan/detail.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "faiss_ext/scan/distance.h"
#include "faiss_ext/scan/sketch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "faiss_ext/scan/detail.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace faiss_aps::scan::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, 16>;
using Bytes = hn::CappedTag<uint8_t, Details::kWordBits>;

// The bit of each coordinate in its word, or in its byte.
template <class T>
constexpr auto bits_by_coordinate() {
  std::array<T, Details::kWordBits> bits{};
  for (size_t j = 0; j < bits.size(); ++j) bits[j] = T{1} << (j / 4 + 8 * (j % sizeof(T)));
  return bits;
}

void encode_detail(const float* residual, size_t width, float threshold, uint32_t* words) {
  static constexpr auto kBits = bits_by_coordinate<uint32_t>();
  const Floats df;
  const hn::RebindToUnsigned<Floats> du;
  for (size_t i = 0; i < width; i += kBits.size()) {
    auto word = hn::Zero(du);
    for (size_t j = 0; j < std::min(kBits.size(), width - i); j += hn::Lanes(df)) {
      const auto v = hn::LoadU(df, residual + i + j);
      const auto edge =
          hn::IfThenElse(hn::Gt(v, hn::Zero(df)), hn::Set(df, threshold), hn::Set(df, -threshold));
      word = hn::Or(
          word, hn::IfThenElseZero(hn::RebindMask(du, hn::Gt(v, edge)), hn::LoadU(du, &kBits[j])));
    }
    *words++ = hn::ReduceSum(du, word);
  }
}

// Rounds u to levels, and returns their sum.
int32_t round_to_levels(const float* query, const float* centroid, float weight,
                        std::span<float> residual, int8_t* levels) {
  const Floats df;
  const hn::RebindToSigned<Floats> di;
  const hn::Rebind<int8_t, Floats> d8;
  auto squares = hn::Zero(df);
  auto others = hn::Zero(df);  // so that one sum need not wait for the last
  for (size_t i = 0; i < residual.size(); i += hn::Lanes(df)) {
    const auto u =
        hn::NegMulAdd(hn::Set(df, weight), hn::LoadU(df, centroid + i), hn::LoadU(df, query + i));
    hn::Store(u, df, &residual[i]);
    const auto sum = hn::MulAdd(u, u, others);
    others = squares;
    squares = sum;
  }
  const float mean_square =
      hn::ReduceSum(df, hn::Add(squares, others)) / static_cast<float>(residual.size());
  const auto per_unit =
      hn::Set(df, DetailQuery::kLevelSpread /
                      std::sqrt(std::max(mean_square, std::numeric_limits<float>::min())));
  auto total = hn::Zero(di);
  for (size_t i = 0; i < residual.size(); i += hn::Lanes(df)) {
    const auto level = hn::Clamp(hn::NearestInt(hn::Mul(hn::Load(df, &residual[i]), per_unit)),
                                 hn::Set(di, -127), hn::Set(di, 127));
    total = hn::Add(total, level);
    hn::StoreU(hn::DemoteTo(d8, level), d8, levels + i);
  }
  return hn::ReduceSum(di, total);
}

// Writes `gain` times the sum of the levels, each with the sign of its bit. A lane of 16 bits
// overflows at 25 times the spread of its sum, for the widest sketch.
void sum_signed(const Details& details, std::span<const uint32_t> offsets, const int8_t* levels,
                int32_t level_sum, float gain, float* out) {
  static constexpr auto kBits = bits_by_coordinate<uint8_t>();
  const Bytes du;
  const hn::RebindToSigned<Bytes> di;
  const hn::Repartition<int16_t, Bytes> d16;
  const hn::Repartition<int32_t, Bytes> d32;
  const size_t words = details.words();
  for (const uint32_t offset : offsets) {
    const uint32_t* row = details.row(offset);
    auto sums = hn::Zero(d16);
    for (size_t i = 0; i < words; ++i) {
      const auto word = hn::BitCast(du, hn::Set(d32, static_cast<int32_t>(row[i])));
      for (size_t j = 0; j < kBits.size(); j += hn::Lanes(du)) {
        const auto ones = hn::Min(hn::And(word, hn::LoadU(du, &kBits[j])), hn::Set(du, 1));
        sums = hn::Add(sums, hn::SatWidenMulPairwiseAdd(
                                 d16, ones, hn::Load(di, levels + i * kBits.size() + j)));
      }
    }
    const int32_t set = hn::ReduceSum(d32, hn::WidenMulPairwiseAdd(d32, sums, hn::Set(d16, 1)));
    *out++ = gain * static_cast<float>(2 * set - level_sum);
  }
}

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faiss_aps::scan {

HWY_EXPORT(encode_detail);
HWY_EXPORT(round_to_levels);
HWY_EXPORT(sum_signed);

void encode_words(const float* residual, size_t width, float threshold, uint32_t* words) {
  HWY_DYNAMIC_DISPATCH(encode_detail)(residual, width, threshold, words);
}

void Details::prefetch(std::span<const uint32_t> offsets) const {
  for (const uint32_t i : offsets) {
    if (has(i)) scan::prefetch(row(i), sizeof(uint32_t) * words_);
  }
}

void Details::resize(size_t size) {
  resize_sparingly(data_, (size - std::min(size, first_)) * words_);
}

void Details::set(size_t i, const float* residual, float f) {
  constexpr float kThreshold = 0.94F;
  if (has(i)) encode_words(residual, width_, kThreshold * f, &data_[(i - first_) * words_]);
}

void Details::copy(size_t from, size_t to) {
  if (has(to)) std::copy_n(row(from), words_, &data_[(to - first_) * words_]);
}

void DetailQuery::set(const float* query, const float* centroid, float weight) {
  level_sum_ =
      HWY_DYNAMIC_DISPATCH(round_to_levels)(query, centroid, weight, residual_, levels_.data());
}

void DetailQuery::project(const Details& details, std::span<const uint32_t> offsets,
                          float* out) const {
  constexpr float kGain = 0.522F;
  const float length = kLevelSpread * std::sqrt(static_cast<float>(residual_.size()));
  HWY_DYNAMIC_DISPATCH(sum_signed)
  (details, offsets, levels_.data(), level_sum_, kGain / (kSketchError * length), out);
}

}  // namespace faiss_aps::scan
#endif
