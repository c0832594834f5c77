#include "faiss_ext/scan/codeword_search.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "faiss_ext/scan/codeword_search.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace faiss_aps::scan::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// For one part of kRows vectors, which share each load of the codewords.
template <size_t kRows>
HWY_INLINE void search_rows(const float* x, size_t length, size_t parts, const float* columns,
                            size_t stride, uint32_t* out) {
  const hn::CappedTag<float, 16> df;
  const hn::RebindToUnsigned<decltype(df)> du;
  std::array<hn::Vec<decltype(df)>, kRows> least;
  std::array<hn::Vec<decltype(du)>, kRows> where;
  least.fill(hn::Inf(df));
  where.fill(hn::Zero(du));
  for (size_t i = 0; i < stride; i += hn::Lanes(df)) {
    decltype(least) sums;
    sums.fill(hn::Zero(df));
    for (size_t j = 0; j < length; ++j) {
      const auto column = hn::Load(df, columns + j * stride + i);
      HWY_UNROLL(8)
      for (size_t row = 0; row < kRows; ++row) {
        const auto gap = hn::Sub(column, hn::Set(df, x[row * parts * length + j]));
        sums[row] = hn::MulAdd(gap, gap, sums[row]);
      }
    }
    HWY_UNROLL(8)
    for (size_t row = 0; row < kRows; ++row) {
      const auto nearer = hn::RebindMask(du, hn::Lt(sums[row], least[row]));
      where[row] = hn::IfThenElse(nearer, hn::Set(du, i), where[row]);
      least[row] = hn::Min(least[row], sums[row]);
    }
  }
  HWY_UNROLL(8)
  for (size_t row = 0; row < kRows; ++row) {
    const auto is_least = hn::RebindMask(du, hn::Eq(least[row], hn::MinOfLanes(df, least[row])));
    const uint32_t found = hn::ReduceMin(
        du, hn::IfThenElse(is_least, hn::Add(where[row], hn::Iota(du, 0)), hn::Set(du, stride)));
    out[row * parts] = found < stride ? found : 0;  // A damaged codebook may hold NaN.
  }
}

void nearest_codewords(size_t n, const float* x, size_t length, size_t parts, const float* columns,
                       size_t stride, uint32_t* out) {
  constexpr size_t kRows = HWY_REGISTERS / 4;  // Each takes three registers.
  size_t row = 0;
  for (; row + kRows <= n; row += kRows)
    search_rows<kRows>(x + row * parts * length, length, parts, columns, stride, out + row * parts);
  for (; row < n; ++row)
    search_rows<1>(x + row * parts * length, length, parts, columns, stride, out + row * parts);
}

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faiss_aps::scan {

HWY_EXPORT(nearest_codewords);

// The padding repeats the last codeword, and so never comes first.
CodewordSearch::CodewordSearch(const float* codewords, size_t d, size_t parts, size_t count)
    : parts_(parts), length_(d / parts), stride_(hwy::RoundUpTo(count, 16)), columns_(d * stride_) {
  for (size_t j = 0; j < d; ++j) {
    const float* part = codewords + j / length_ * count * length_;
    for (size_t i = 0; i < stride_; ++i)
      columns_[j * stride_ + i] = part[std::min(i, count - 1) * length_ + j % length_];
  }
}

// A part at a time, so that its codewords stay in the nearest cache.
void CodewordSearch::nearest(size_t n, const float* x, uint32_t* out) const {
  for (size_t part = 0; part < parts_; ++part) {
    HWY_DYNAMIC_DISPATCH(nearest_codewords)
    (n, x + part * length_, length_, parts_, &columns_[part * length_ * stride_], stride_,
     out + part);
  }
}

}  // namespace faiss_aps::scan
#endif
