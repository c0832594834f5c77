#include "faiss_ext/scan/codeword_search.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "faiss_ext/scan/codeword_search.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace faiss_aps::scan::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

uint32_t nearest_codeword(const float* x, size_t length, const float* columns, size_t stride) {
  const hn::CappedTag<float, 16> df;
  const hn::RebindToUnsigned<decltype(df)> du;
  auto least = hn::Inf(df);
  auto where = hn::Zero(du);
  for (size_t i = 0; i < stride; i += hn::Lanes(df)) {
    auto sum = hn::Zero(df);
    for (size_t j = 0; j < length; ++j) {
      const auto gap = hn::Sub(hn::Set(df, x[j]), hn::Load(df, columns + j * stride + i));
      sum = hn::MulAdd(gap, gap, sum);
    }
    where = hn::IfThenElse(hn::RebindMask(du, hn::Lt(sum, least)), hn::Set(du, i), where);
    least = hn::Min(least, sum);
  }
  const auto is_least = hn::RebindMask(du, hn::Eq(least, hn::MinOfLanes(df, least)));
  const uint32_t found = hn::ReduceMin(
      du, hn::IfThenElse(is_least, hn::Add(where, hn::Iota(du, 0)), hn::Set(du, stride)));
  return found < stride ? found : 0;  // A damaged codebook may hold NaN.
}

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faiss_aps::scan {

HWY_EXPORT(nearest_codeword);

// The padding repeats the last codeword, and so never comes first.
CodewordSearch::CodewordSearch(const float* codewords, size_t d, size_t parts, size_t count)
    : parts_(parts), length_(d / parts), stride_(hwy::RoundUpTo(count, 16)), columns_(d * stride_) {
  for (size_t j = 0; j < d; ++j) {
    const float* part = codewords + j / length_ * count * length_;
    for (size_t i = 0; i < stride_; ++i)
      columns_[j * stride_ + i] = part[std::min(i, count - 1) * length_ + j % length_];
  }
}

void CodewordSearch::nearest(const float* x, uint32_t* out) const {
  for (size_t part = 0; part < parts_; ++part) {
    out[part] = HWY_DYNAMIC_DISPATCH(nearest_codeword)(
        x + part * length_, length_, &columns_[part * length_ * stride_], stride_);
  }
}

}  // namespace faiss_aps::scan
#endif
