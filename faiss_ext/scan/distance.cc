#include "faiss_ext/scan/distance.h"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "faiss_ext/scan/distance.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace faiss_aps::scan::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <bool kDifference, class V>
HWY_INLINE V add_term(V a, V b, V sum) {
  if constexpr (kDifference) a = b = hn::Sub(a, b);
  return hn::MulAdd(a, b, sum);
}

template <bool kDifference>
HWY_INLINE float sum_terms(const float* a, const float* b, size_t d) {
  const hn::ScalableTag<float> df;
  const size_t lanes = hn::Lanes(df);
  std::array<hn::Vec<decltype(df)>, 4> sums;  // enough to hide the latency of a multiply-add
  sums.fill(hn::Zero(df));
  size_t i = 0;
  while (i + sums.size() * lanes <= d) {
    HWY_UNROLL(4)
    for (auto& sum : sums) {
      sum = add_term<kDifference>(hn::LoadU(df, a + i), hn::LoadU(df, b + i), sum);
      i += lanes;
    }
  }
  for (; i + lanes <= d; i += lanes)
    sums[0] = add_term<kDifference>(hn::LoadU(df, a + i), hn::LoadU(df, b + i), sums[0]);
  if (i < d)
    sums[1] =
        add_term<kDifference>(hn::LoadN(df, a + i, d - i), hn::LoadN(df, b + i, d - i), sums[1]);
  return hn::ReduceSum(df, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

float squared_distance(const float* a, const float* b, size_t d) {
  return sum_terms<true>(a, b, d);
}
float dot(const float* a, const float* b, size_t d) { return sum_terms<false>(a, b, d); }
const char* simd_target() { return hwy::TargetName(HWY_TARGET); }

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faiss_aps::scan {

HWY_EXPORT(squared_distance);
HWY_EXPORT(dot);
HWY_EXPORT(simd_target);

float squared_distance(const float* a, const float* b, size_t d) {
  return HWY_DYNAMIC_DISPATCH(squared_distance)(a, b, d);
}
float dot(const float* a, const float* b, size_t d) { return HWY_DYNAMIC_DISPATCH(dot)(a, b, d); }
const char* simd_target() { return HWY_DYNAMIC_DISPATCH(simd_target)(); }

}  // namespace faiss_aps::scan
#endif
