#include "faiss_ext/scan/rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "faiss_ext/scan/distance.h"
#include "faiss_ext/scan/sketch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "faiss_ext/scan/rows.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace faiss_aps::scan::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, 16>;
using Sums = hn::RebindToSigned<Floats>;
using Sum = hn::Vec<Sums>;

// A word of signs is spread over a register, and each lane of four bytes keeps one bit of each.
// The bit stays where it is, so a lane's sum is too large by a power of two, until the end.
constexpr size_t kLanes = hn::MaxLanes(Sums());
using Word = std::conditional_t<kLanes == 16, uint64_t, uint32_t>;
constexpr size_t kWordBits = 8 * sizeof(Word);
constexpr size_t kParts = kWordBits / (4 * kLanes);  // registers for one word

// The bit that each lane keeps.
HWY_INLINE Sum bits_of(size_t part) {
  return hn::ShiftRight<sizeof(Word) / 8>(hn::Iota(Sums(), part * kLanes));
}

float sum_signed_centroid(const float* residual, const float* centroid, size_t width, float* f) {
  const Floats df;
  auto squares = hn::Zero(df);
  auto magnitudes = hn::Zero(df);
  auto along = hn::Zero(df);
  for (size_t i = 0; i < width; i += kLanes) {
    const auto r = hn::LoadU(df, residual + i);
    const auto c = hn::LoadU(df, centroid + i);
    squares = hn::MulAdd(r, r, squares);
    magnitudes = hn::Add(magnitudes, hn::Abs(r));
    along = hn::Add(along, hn::IfThenElse(hn::Gt(r, hn::Zero(df)), c, hn::Neg(c)));
  }
  const float l1 = hn::ReduceSum(df, magnitudes);
  *f = l1 > 0 ? hn::ReduceSum(df, squares) / l1 : 0;
  return hn::ReduceSum(df, along);
}

// Where two 32-bit words share a register, their lanes alternate.
void arrange(std::span<int8_t> levels) {
  if constexpr (sizeof(Word) == sizeof(uint32_t)) return;
  const Sums di;
  const auto lanes = hn::IndicesFromVec(
      di, hn::Add(bits_of(0), hn::ShiftLeft<3>(hn::And(hn::Iota(di, 0), hn::Set(di, 1)))));
  for (size_t i = 0; i < levels.size(); i += kWordBits) {
    auto* quads = reinterpret_cast<int32_t*>(&levels[i]);
    hn::Store(hn::TableLookupLanes(hn::Load(di, quads), lanes), di, quads);
  }
}

HWY_INLINE Sum add_pairs(Sum first, Sum second) {
  return hn::Add(hn::ConcatEven(Sums(), second, first), hn::ConcatOdd(Sums(), second, first));
}

// The sums of the levels whose sign is set, for kRows rows: kLanes / kRows parts for each.
template <size_t kRows>
HWY_INLINE Sum sum_rows(const Row* const* rows, std::span<const int8_t> levels) {
  const Sums di;
  const hn::Repartition<uint8_t, Sums> du8;
  const hn::Repartition<int8_t, Sums> di8;
  const hn::Repartition<int16_t, Sums> d16;
  if constexpr (kRows > 4) {
    return add_pairs(sum_rows<kRows / 2>(rows, levels),
                     sum_rows<kRows / 2>(rows + kRows / 2, levels));
  } else {
    Sum total = hn::Zero(di);
    for (size_t part = 0; part < kParts; ++part) {
      const auto mask = hn::BitCast(du8, hn::Shl(hn::Set(di, 0x01010101), bits_of(part)));
      std::array<Sum, kRows> sums;
      sums.fill(hn::Zero(di));
      for (size_t at = 0; at < levels.size(); at += kWordBits) {
        const auto query = hn::Load(di8, &levels[at + 4 * kLanes * part]);
        HWY_UNROLL(4)
        for (size_t r = 0; r < kRows; ++r) {
          Word word = 0;
          std::memcpy(&word, reinterpret_cast<const uint8_t*>(rows[r] + 1) + at / 8, sizeof(word));
          const auto set =
              hn::And(hn::BitCast(du8, hn::Set(hn::Repartition<Word, Sums>(), word)), mask);
          if constexpr (HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL) {  // It has no dot product.
            const auto pairs = hn::SatWidenMulPairwiseAdd(d16, set, query);
            sums[r] = hn::Add(sums[r], hn::WidenMulPairwiseAdd(di, pairs, hn::Set(d16, 1)));
          } else {
            sums[r] = hn::SumOfMulQuadAccumulate(di, set, query, sums[r]);
          }
        }
      }
      for (Sum& sum : sums) sum = hn::Shr(sum, bits_of(part));
      total = hn::Add(total, add_pairs(add_pairs(sums[0], sums[1]), add_pairs(sums[2], sums[3])));
    }
    return total;
  }
}

void estimate_rows(const RowTable& table, std::span<const uint32_t> handles,
                   std::span<const int8_t> levels, RowQuery::Form form, float margin, float bound,
                   Shortlist& out) {
  const Floats df;
  const hn::RebindToUnsigned<Floats> du;
  const auto row_at = [&](size_t i) {
    return table.rows + handles[std::min(i, handles.size() - 1)] * table.row_bytes;
  };

  const float weight = form.by_direction ? 1 : 2;
  // Rounding the query adds to the error, which shows in tight clusters that lie far apart.
  const float rounding = form.length / (DetailQuery::kLevelSpread * kSketchError);
  const auto floor = hn::Set(df, rounding * rounding / 12);
  const auto length = hn::Set(df, form.length);
  size_t size = out.size;
  for (size_t first = 0; first < handles.size(); first += kLanes) {
    std::array<const Row*, kLanes> rows;
    HWY_ALIGN std::array<float, kLanes> terms;
    HWY_ALIGN std::array<float, kLanes> factors;
    HWY_ALIGN std::array<float, kLanes> distances;
    for (size_t r = 0; r < kLanes; ++r) {
      rows[r] = reinterpret_cast<const Row*>(row_at(first + r));
      terms[r] = rows[r]->term;
      factors[r] = rows[r]->f;
      distances[r] = table.distances[table.list_numbers[rows[r]->list]];
    }
    const auto set = hn::ConvertTo(df, sum_rows<kLanes>(rows.data(), levels));
    const auto product = hn::MulSub(set, hn::Set(df, 2 * form.step),
                                    hn::Set(df, form.step * static_cast<float>(form.level_sum)));
    auto u2 = hn::Load(df, distances.data());
    auto known = hn::Add(u2, hn::Load(df, terms.data()));
    if (form.by_direction) {
      const auto along = hn::NegMulAdd(hn::Mul(u2, hn::Set(df, 0.5F)), length, length);
      known = hn::Neg(hn::Mul(along, hn::Load(df, terms.data())));
      u2 = hn::NegMulAdd(along, along, hn::Mul(length, length));
    }
    const auto f = hn::Mul(hn::Load(df, factors.data()), hn::Set(df, weight));
    const auto estimate = hn::NegMulAdd(f, product, known);
    const auto error = hn::Mul(hn::Mul(f, hn::Set(df, kSketchError)),
                               hn::Sqrt(hn::Add(hn::ZeroIfNegative(u2), floor)));
    const size_t left = handles.size() - first;
    const auto kept =
        hn::And(hn::FirstN(df, left),
                hn::Lt(hn::NegMulAdd(error, hn::Set(df, margin), estimate), hn::Set(df, bound)));
    hn::StoreU(hn::Compress(estimate, kept), df, &out.lower[size]);
    hn::StoreU(hn::Compress(error, kept), df, &out.error[size]);
    hn::StoreU(hn::Compress(hn::LoadN(du, &handles[first], left), hn::RebindMask(du, kept)), du,
               &out.offset[size]);
    size += hn::CountTrue(df, kept);
  }
  out.size = size;
}

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faiss_aps::scan {

HWY_EXPORT(sum_signed_centroid);
HWY_EXPORT(arrange);
HWY_EXPORT(estimate_rows);

float encode_row(const float* residual, const float* centroid, size_t width, Row& row) {
  encode_words(residual, width, 0, reinterpret_cast<uint32_t*>(&row + 1));
  const float along = HWY_DYNAMIC_DISPATCH(sum_signed_centroid)(residual, centroid, width, &row.f);
  return row.f * along;
}

void RowQuery::set(std::span<const float> rotated, bool by_direction) {
  levels_.set(rotated.data(), rotated.data(), 0);
  std::fill(std::ranges::copy(levels_.levels(), arranged_.begin()).out, arranged_.end(), 0);
  HWY_DYNAMIC_DISPATCH(arrange)(arranged_);
  const float length = std::sqrt(dot(rotated.data(), rotated.data(), rotated.size()));
  form_ = {by_direction, length,
           length / (DetailQuery::kLevelSpread * std::sqrt(static_cast<float>(rotated.size()))),
           levels_.level_sum()};
}

void RowQuery::estimate(const RowTable& table, std::span<const uint32_t> handles, float margin,
                        float bound, Shortlist& out) const {
  constexpr size_t kOverhang = 16;  // Whole registers are stored.
  out.reserve(handles.size() + kOverhang);
  HWY_DYNAMIC_DISPATCH(estimate_rows)(table, handles, arranged_, form_, margin, bound, out);
}

}  // namespace faiss_aps::scan
#endif
