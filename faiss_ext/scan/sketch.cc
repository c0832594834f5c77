#include "faiss_ext/scan/sketch.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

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
constexpr auto pick_levels(bool where_set) {
  std::array<std::array<uint8_t, 64>, 4> picks{};
  for (size_t b = 0; b < 4; ++b) {
    for (size_t i = 0; i < 64; ++i) {
      const bool is_set = (i >> b & 1) != 0;
      picks[b][i] = is_set == where_set ? i / 16 * 4 + b : 0x80;
    }
  }
  return picks;
}

// An entry is the sum of |level| over the four coordinates whose sign agrees with the entry's bit.
HWY_INLINE void fill_tables(const int8_t* levels, size_t width, uint8_t* tables) {
  static constexpr auto kSet = pick_levels(true);
  static constexpr auto kClear = pick_levels(false);
  const Bytes du;
  const hn::RebindToSigned<Bytes> di;
  for (size_t i = 0; i < width; i += 16) {
    const auto v = hn::LoadDup128(di, levels + i);
    const auto positive = hn::BitCast(du, hn::ZeroIfNegative(v));
    const auto negative = hn::BitCast(du, hn::ZeroIfNegative(hn::Neg(v)));
    for (size_t j = 0; j < 64; j += hn::Lanes(du)) {
      auto sum = hn::Zero(du);
      for (size_t b = 0; b < 4; ++b) {
        sum = hn::Add(sum, hn::Or(hn::TableLookupBytesOr0(positive, hn::LoadU(du, &kSet[b][j])),
                                  hn::TableLookupBytesOr0(negative, hn::LoadU(du, &kClear[b][j]))));
      }
      hn::Store(sum, du, tables + 4 * i + j);
    }
  }
}

SketchQuery::Scale tabulate(const float* query, const float* centroid, float weight, size_t width,
                            float* residual, int8_t* levels, uint8_t* tables) {
  const Floats df;
  const hn::RebindToSigned<Floats> di;
  const hn::Rebind<int8_t, Floats> d8;
  auto squares = hn::Zero(df);
  float heaviest = kGroupLevels * std::numeric_limits<float>::min();
  for (size_t group = 0; group < width; group += kGroup) {
    auto magnitudes = hn::Zero(df);
    for (size_t i = group; i < std::min(width, group + kGroup); i += hn::Lanes(df)) {
      const auto u =
          hn::NegMulAdd(hn::Set(df, weight), hn::LoadU(df, centroid + i), hn::LoadU(df, query + i));
      hn::Store(u, df, residual + i);
      squares = hn::MulAdd(u, u, squares);
      magnitudes = hn::Add(magnitudes, hn::Abs(u));
    }
    heaviest = std::max(heaviest, hn::ReduceSum(df, magnitudes));
  }
  const auto per_unit = hn::Set(df, kGroupLevels / heaviest);
  auto total = hn::Zero(di);
  for (size_t i = 0; i < width; i += hn::Lanes(df)) {
    const auto level = hn::Clamp(hn::NearestInt(hn::Mul(hn::Load(df, residual + i), per_unit)),
                                 hn::Set(di, -127), hn::Set(di, 127));
    total = hn::Add(total, hn::Abs(level));
    hn::StoreU(hn::DemoteTo(d8, level), d8, levels + i);
  }
  fill_tables(levels, width, tables);
  return {heaviest / kGroupLevels, static_cast<float>(hn::ReduceSum(di, total)),
          hn::ReduceSum(df, squares)};
}

// Adds the look-ups of `rows` rows, for one register of vectors.
HWY_INLINE hn::Vec<Bytes> look_up(const uint8_t* bits, size_t stride, const uint8_t* tables,
                                  size_t rows) {
  constexpr size_t kAhead = 2048;  // bytes; covers the latency of memory
  const Bytes du;
  auto low = hn::Zero(du);
  auto high = hn::Zero(du);
  HWY_UNROLL(8)
  for (size_t row = 0; row < rows; ++row, bits += stride, tables += 32) {
    __builtin_prefetch(bits + kAhead);
    const auto v = hn::LoadU(du, bits);
    low =
        hn::Add(low, hn::TableLookupBytes(hn::LoadDup128(du, tables), hn::And(v, hn::Set(du, 15))));
    high =
        hn::Add(high, hn::TableLookupBytes(hn::LoadDup128(du, tables + 16), hn::ShiftRight<4>(v)));
  }
  return hn::Add(low, high);
}

// With m the sum of look-ups, lower = base + term_weight * term + f * (slope * m + intercept).
void scan_blocks(const Sketch& sketch, size_t limit, const uint8_t* tables, KeyForm form,
                 float slope, float intercept, float unit_error, float bound, Shortlist& out) {
  constexpr size_t kGroupRows = kGroup / 8;
  const Bytes du;
  const hn::Repartition<uint16_t, Bytes> d16;
  const Floats df;
  const hn::RebindToSigned<Floats> di;

  const hn::Rebind<uint16_t, Floats> dsum;
  const hn::Rebind<hwy::bfloat16_t, Floats> dbf;
  const size_t rows = sketch.rows();
  const size_t size = sketch.size();
  const uint8_t* block = sketch.data();
  Appender<Floats> appender(out, bound);
  for (size_t first = 0; first < limit; first += Sketch::kBlock) {
    const size_t count = std::min(Sketch::kBlock, limit - first);
    const size_t stride = hwy::RoundUpTo(std::min(Sketch::kBlock, size - first), Sketch::kStep);
    HWY_ALIGN std::array<uint16_t, Sketch::kBlock> sums;
    for (size_t i = 0; i < count; i += hn::Lanes(du)) {
      auto left = hn::Zero(d16);
      auto right = hn::Zero(d16);
      for (size_t row = 0; row < rows; row += kGroupRows) {
        const uint8_t* bits = block + row * stride + i;
        const auto group = row + kGroupRows <= rows
                               ? look_up(bits, stride, tables + 32 * row, kGroupRows)
                               : look_up(bits, stride, tables + 32 * row, rows - row);
        left = hn::Add(left, hn::PromoteLowerTo(d16, group));
        right = hn::Add(right, hn::PromoteUpperTo(d16, group));
      }
      hn::Store(left, d16, &sums[i]);
      hn::Store(right, d16, &sums[i + hn::Lanes(d16)]);
    }
    const auto* terms = reinterpret_cast<const float*>(block + rows * stride);
    const auto* factors = reinterpret_cast<const hwy::bfloat16_t*>(terms + stride);
    for (size_t i = 0; i < count; i += hn::Lanes(df)) {
      const auto m = hn::ConvertTo(df, hn::PromoteTo(di, hn::Load(dsum, &sums[i])));
      const auto f = hn::PromoteTo(df, hn::LoadU(dbf, factors + i));
      const auto known = hn::MulAdd(hn::LoadU(df, terms + i), hn::Set(df, form.term_weight),
                                    hn::Set(df, form.base));
      const auto lower =
          hn::MulAdd(f, hn::MulAdd(m, hn::Set(df, slope), hn::Set(df, intercept)), known);
      appender.offer(lower, hn::Mul(f, hn::Set(df, unit_error)), first + i, count - i);
    }
    block += stride * (rows + Sketch::kFactorBytes);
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
  // An eighth to spare keeps appends amortised without doubling the memory.
  if (bytes > data_.capacity()) data_.reserve(std::max(bytes, data_.size() + data_.size() / 8));
  if (bytes > data_.size()) data_.resize(bytes);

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

void Sketch::set(size_t i, const float* residual, float term) {
  Packed packed;
  const hwy::bfloat16_t factor =
      hwy::BF16FromF32(HWY_DYNAMIC_DISPATCH(encode_signs)(residual, 8 * rows_, packed.data()));
  std::memcpy(&packed[rows_], &term, sizeof(term));
  std::memcpy(&packed[rows_ + sizeof(term)], &factor, sizeof(factor));
  write(i, packed.data());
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
                       Shortlist& out) const {
  constexpr float kError = 0.6028F;  // sqrt(1 - 2/pi)
  // <u, s> = step * (2m - level_sum), with m the sum of look-ups.
  const float step = form.product_weight * scale_.step;
  const float unit_error = form.product_weight * kError * std::sqrt(scale_.squared_norm);
  const float intercept = step * scale_.level_sum - epsilon * unit_error;
  out.reserve(count);
  HWY_DYNAMIC_DISPATCH(scan_blocks)
  (sketch, count, tables_.data(), form, -2 * step, intercept, unit_error, bound, out);
}

}  // namespace faiss_aps::scan
#endif
