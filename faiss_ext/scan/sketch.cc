#include "faiss_ext/scan/sketch.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "faiss_ext/scan/distance.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "faiss_ext/scan/sketch.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "faiss_ext/scan/shortlist-inl.h"

HWY_BEFORE_NAMESPACE();
namespace faiss_aps::scan::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, 16>;
using Bytes = hn::CappedTag<uint8_t, 64>;

// The look-ups of this many coordinates are added in one byte.
constexpr size_t kGroup = 64;
// So a group's levels may sum to 255, less what rounding can add.
constexpr float kGroupLevels = 255 - kGroup / 2.0F;

// Writes one bit for each positive coordinate. Returns f.
float encode_signs(const float* residual, size_t width, uint8_t* bits) {
  const Floats df;
  auto squares = hn::Zero(df);
  auto magnitudes = hn::Zero(df);
  for (size_t i = 0; i < width; i += 16) {
    uint64_t word = 0;
    for (size_t j = 0; j < 16; j += hn::Lanes(df)) {
      const auto v = hn::LoadU(df, residual + i + j);
      word |= hn::BitsFromMask(df, hn::Gt(v, hn::Zero(df))) << j;
      squares = hn::MulAdd(v, v, squares);
      magnitudes = hn::Add(magnitudes, hn::Abs(v));
    }
    bits[i / 8] = static_cast<uint8_t>(word);
    bits[i / 8 + 1] = static_cast<uint8_t>(word >> 8);
  }
  const float l1 = hn::ReduceSum(df, magnitudes);
  return l1 > 0 ? hn::ReduceSum(df, squares) / l1 : 0;
}

// For bit b of each entry of four tables: which of 16 levels to add, or 0x80 for none.
constexpr auto pick_levels() {
  std::array<std::array<uint8_t, 64>, 4> picks{};
  for (size_t b = 0; b < 4; ++b) {
    for (size_t i = 0; i < 64; ++i) picks[b][i] = (i >> b & 1) != 0 ? i / 16 * 4 + b : 0x80;
  }
  return picks;
}

// Fills the four tables of 16 coordinates. An entry is the sum of the levels whose bit is set.
HWY_INLINE void fill_tables(const int8_t* levels, uint8_t* tables) {
  static constexpr auto kPicks = pick_levels();
  const Bytes du;
  const auto v = hn::LoadDup128(du, reinterpret_cast<const uint8_t*>(levels));
  for (size_t j = 0; j < 64; j += hn::Lanes(du)) {
    auto sum = hn::Zero(du);
    for (const auto& pick : kPicks)
      sum = hn::Add(sum, hn::TableLookupBytesOr0(v, hn::LoadU(du, &pick[j])));
    hn::Store(sum, du, tables + j);
  }
}

// Fills a group's tables, and returns the sum of its levels' magnitudes. Entries wrap around, but
// with the negative levels' magnitudes added, a group's look-ups sum to those of the levels whose
// sign agrees with the vector's.
HWY_INLINE int32_t fill_group(const int8_t* levels, size_t count, uint8_t* tables) {
  const hn::Full128<uint8_t> du;
  const hn::Full128<int8_t> di;
  const hn::Full128<uint64_t> d64;
  auto magnitudes = hn::Zero(d64);
  auto negatives = hn::Zero(d64);
  for (size_t i = 0; i < count; i += 16) {
    fill_tables(levels + i, tables + 4 * i);
    const auto v = hn::Load(di, levels + i);
    magnitudes = hn::Add(magnitudes, hn::SumsOf8(hn::BitCast(du, hn::Abs(v))));
    negatives = hn::Add(negatives, hn::SumsOf8(hn::BitCast(du, hn::Abs(hn::Min(v, hn::Zero(di))))));
  }
  const auto lift = hn::Set(du, static_cast<uint8_t>(hn::ReduceSum(d64, negatives)));
  hn::Store(hn::Add(hn::Load(du, tables), lift), du, tables);
  return static_cast<int32_t>(hn::ReduceSum(d64, magnitudes));
}

SketchQuery::Scale tabulate(const float* query, const float* centroid, float weight, size_t width,
                            float* residual, int8_t* levels, uint8_t* tables) {
  const Floats df;
  const hn::Rebind<int8_t, Floats> d8;
  auto squares = hn::Zero(df);
  float heaviest = kGroupLevels * std::numeric_limits<float>::min();
  for (size_t group = 0; group < width; group += kGroup) {
    auto magnitudes = hn::Zero(df);
    auto own_squares = hn::Zero(df);  // so that groups need not wait for each other
    for (size_t i = group; i < std::min(width, group + kGroup); i += hn::Lanes(df)) {
      const auto u =
          hn::NegMulAdd(hn::Set(df, weight), hn::LoadU(df, centroid + i), hn::LoadU(df, query + i));
      hn::Store(u, df, residual + i);
      own_squares = hn::MulAdd(u, u, own_squares);
      magnitudes = hn::Add(magnitudes, hn::Abs(u));
    }
    squares = hn::Add(squares, own_squares);
    heaviest = std::max(heaviest, hn::ReduceSum(df, magnitudes));
  }
  const auto per_unit = hn::Set(df, kGroupLevels / heaviest);
  for (size_t i = 0; i < width; i += hn::Lanes(df)) {
    const auto level = hn::NearestInt(hn::Mul(hn::Load(df, residual + i), per_unit));
    hn::StoreU(hn::DemoteTo(d8, level), d8, levels + i);
  }
  int32_t total = 0;
  for (size_t group = 0; group < width; group += kGroup)
    total += fill_group(levels + group, std::min(kGroup, width - group), tables + 4 * group);
  return {heaviest / kGroupLevels, static_cast<float>(total), hn::ReduceSum(df, squares)};
}

// Adds up the look-ups of one block. A narrow block is read as if it were whole, which stays
// inside its factors.
HWY_INLINE void sum_block(const uint8_t* bits, size_t stride, size_t rows, const uint8_t* tables,
                          const uint8_t* ahead, uint16_t* sums) {
  const Bytes du;
  const hn::Repartition<uint16_t, Bytes> d16;
  constexpr size_t kLanes = hn::MaxLanes(du);
  constexpr size_t kWide = Sketch::kBlock / kLanes;
  std::array<hn::Vec<decltype(d16)>, kWide> both;  // the even sum, plus 256 times the odd one
  std::array<hn::Vec<decltype(d16)>, kWide> odd;
  both.fill(hn::Zero(d16));
  odd.fill(hn::Zero(d16));
  for (const uint8_t* const end = tables + 32 * rows; tables < end;) {
    std::array<hn::Vec<Bytes>, kWide> group;
    group.fill(hn::Zero(du));
    const uint8_t* const group_end = tables + std::min<size_t>(4 * kGroup, end - tables);
    do {
      HWY_UNROLL(2)
      for (size_t row = 0; row < 2; ++row, tables += 32, bits += stride, ahead += Sketch::kBlock) {
        __builtin_prefetch(ahead);
        const auto low = hn::LoadDup128(du, tables);
        const auto high = hn::LoadDup128(du, tables + 16);
        HWY_UNROLL(4)
        for (size_t i = 0; i < kWide; ++i) {
          const auto v = hn::LoadU(du, bits + i * kLanes);
          group[i] =
              hn::Add(group[i], hn::Add(hn::TableLookupBytes(low, hn::And(v, hn::Set(du, 15))),
                                        hn::TableLookupBytes(high, hn::ShiftRight<4>(v))));
        }
      }
    } while (tables < group_end);
    HWY_UNROLL(4)
    for (size_t i = 0; i < kWide; ++i) {
      both[i] = hn::Add(both[i], hn::BitCast(d16, group[i]));
      odd[i] = hn::Add(odd[i], hn::ShiftRight<8>(hn::BitCast(d16, group[i])));
    }
  }
  HWY_UNROLL(4)
  for (size_t i = 0; i < kWide; ++i)
    hn::StoreInterleaved2(hn::Sub(both[i], hn::ShiftLeft<8>(odd[i])), odd[i], d16,
                          sums + i * kLanes);
}

// With m the sum of look-ups, lower = base + term_weight * term + f * (slope * m + intercept).
void scan_blocks(const Sketch& sketch, size_t limit, const Sketch* next, const uint8_t* tables,
                 KeyForm form, float slope, float intercept, float unit_error, float bound,
                 Shortlist& out) {
  const Floats df;
  const hn::RebindToSigned<Floats> di;
  const hn::Rebind<uint16_t, Floats> dsum;
  const hn::Rebind<hwy::bfloat16_t, Floats> dbf;
  const size_t rows = sketch.rows();
  const size_t size = sketch.size();
  const size_t block_bytes = Sketch::kBlock * (rows + Sketch::kFactorBytes);
  const uint8_t* block = sketch.data();
  // Loads run some whole blocks ahead, and on into the next list.
  size_t first_ahead = Sketch::kBlock * sketch.lead_blocks();
  const uint8_t* ahead = block + sketch.lead_blocks() * block_bytes;
  Appender<Floats> appender(bound);
  for (size_t first = 0; first < limit; first += Sketch::kBlock) {
    if (first_ahead >= size) {
      ahead = next != nullptr ? next->data() : block;
      first_ahead = 0;
    }
    const size_t count = std::min(Sketch::kBlock, limit - first);
    const size_t stride = hwy::RoundUpTo(std::min(Sketch::kBlock, size - first), Sketch::kStep);
    HWY_ALIGN std::array<uint16_t, Sketch::kBlock> sums;
    sum_block(block, stride, rows, tables, ahead, sums.data());
    for (size_t row = 0; row < Sketch::kFactorBytes; ++row)
      __builtin_prefetch(ahead + (rows + row) * Sketch::kBlock);
    const auto* terms = reinterpret_cast<const float*>(block + rows * stride);
    const auto* factors = reinterpret_cast<const hwy::bfloat16_t*>(terms + stride);
    for (size_t i = 0; i < count; i += hn::Lanes(df)) {
      const auto m = hn::ConvertTo(df, hn::PromoteTo(di, hn::Load(dsum, &sums[i])));
      const auto f = hn::PromoteTo(df, hn::LoadU(dbf, factors + i));
      const auto known = hn::MulAdd(hn::LoadU(df, terms + i), hn::Set(df, form.term_weight),
                                    hn::Set(df, form.base));
      appender.put(i,
                   hn::MulAdd(f, hn::MulAdd(m, hn::Set(df, slope), hn::Set(df, intercept)), known));
    }
    appender.flush(
        first, count, [&](size_t i) { return unit_error * hwy::F32FromBF16(factors[i]); }, out);
    block += block_bytes;
    ahead += block_bytes;
    first_ahead += Sketch::kBlock;
  }
}

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faiss_aps::scan {

HWY_EXPORT(encode_signs);
HWY_EXPORT(tabulate);
HWY_EXPORT(scan_blocks);

namespace {

// One vector's bytes in a row: its signs, its term, its f.
using Packed = std::array<uint8_t, kMaxSketchWidth / 8 + Sketch::kFactorBytes>;

// Calls visit(place in the list, place in a Packed, length) for each piece of vector i.
template <class Visit>
void for_each_piece(size_t i, size_t size, size_t rows, Visit visit) {
  const size_t lane = i % Sketch::kBlock;
  const size_t first = i - lane;
  const size_t stride = hwy::RoundUpTo(std::min(Sketch::kBlock, size - first), Sketch::kStep);
  const size_t block = first * (rows + Sketch::kFactorBytes);
  for (size_t row = 0; row < rows; ++row) visit(block + row * stride + lane, row, 1);
  visit(block + rows * stride + lane * sizeof(float), rows, sizeof(float));
  const size_t factor = rows + sizeof(float);
  visit(block + factor * stride + lane * sizeof(uint16_t), factor, sizeof(uint16_t));
}

}  // namespace

void Sketch::read(size_t i, uint8_t* packed) const {
  for_each_piece(i, size_, rows_, [from = data_.data(), packed](size_t at, size_t to, size_t n) {
    std::memcpy(packed + to, from + at, n);
  });
}

void Sketch::write(size_t i, const uint8_t* packed) {
  for_each_piece(i, size_, rows_, [to = data_.data(), packed](size_t at, size_t from, size_t n) {
    std::memcpy(to + at, packed + from, n);
  });
}

void Sketch::resize(size_t size) {
  const size_t bytes = hwy::RoundUpTo(size, kStep) * vector_bytes();
  if (bytes > data_.size()) resize_sparingly(data_, bytes);

  // Only the last block that both sizes share can change its width.
  const size_t first = std::min(size, size_) / kBlock * kBlock;
  const size_t before = hwy::RoundUpTo(std::min(kBlock, size_ - first), kStep);
  const size_t after = hwy::RoundUpTo(std::min(kBlock, size - first), kStep);
  const size_t kept = std::min(before, after);
  if (before != after && kept > 0) {
    uint8_t* block = &data_[first * vector_bytes()];
    const size_t pieces = rows_ + 2;
    for (size_t step = 0; step < pieces; ++step) {
      const size_t piece = after > before ? pieces - 1 - step : step;
      const size_t start = piece <= rows_ ? piece : rows_ + sizeof(float);
      size_t length = 1;
      if (piece >= rows_) length = piece == rows_ ? sizeof(float) : sizeof(uint16_t);
      std::memmove(block + start * after, block + start * before, kept * length);
    }
  }
  data_.resize(bytes);
  size_ = size;
}

float Sketch::set(size_t i, const float* residual, float term) {
  Packed packed;
  const float f = HWY_DYNAMIC_DISPATCH(encode_signs)(residual, 8 * rows_, packed.data());
  const hwy::bfloat16_t factor = hwy::BF16FromF32(f);
  std::memcpy(&packed[rows_], &term, sizeof(term));
  std::memcpy(&packed[rows_ + sizeof(term)], &factor, sizeof(factor));
  write(i, packed.data());
  return f;
}

void Sketch::prefetch_lead() const {
  if (size_ > 0) prefetch(data(), std::min(data_.size(), lead_blocks() * kBlock * vector_bytes()));
}

void Sketch::copy(size_t from, size_t to) {
  Packed packed;
  read(from, packed.data());
  write(to, packed.data());
}

float SketchQuery::set(const float* query, const float* centroid, float weight) {
  scale_ = HWY_DYNAMIC_DISPATCH(tabulate)(query, centroid, weight, residual_.size(),
                                          residual_.data(), levels_.data(), tables_.data());
  return scale_.squared_norm;
}

void SketchQuery::scan(const Sketch& sketch, size_t count, KeyForm form, float epsilon, float bound,
                       Shortlist& out, const Sketch* next) const {
  // <u, s> = step * (2m - level_sum), with m the sum of look-ups.
  const float step = form.product_weight * scale_.step;
  const float unit_error = form.product_weight * kSketchError * std::sqrt(scale_.squared_norm);
  const float intercept = step * scale_.level_sum - epsilon * unit_error;
  out.reserve(count);
  HWY_DYNAMIC_DISPATCH(scan_blocks)
  (sketch, count, next, tables_.data(), form, -2 * step, intercept, unit_error, bound, out);
}

}  // namespace faiss_aps::scan
#endif
