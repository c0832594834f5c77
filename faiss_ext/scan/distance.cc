#include "faiss_ext/scan/distance.h"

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
  auto even = hn::Zero(df);
  auto odd = hn::Zero(df);
  size_t i = 0;
  for (; i + 2 * lanes <= d; i += 2 * lanes) {
    even = add_term<kDifference>(hn::LoadU(df, a + i), hn::LoadU(df, b + i), even);
    odd = add_term<kDifference>(hn::LoadU(df, a + i + lanes), hn::LoadU(df, b + i + lanes), odd);
  }
  for (; i < d; i += lanes) {
    even = add_term<kDifference>(hn::LoadN(df, a + i, d - i), hn::LoadN(df, b + i, d - i), even);
  }
  return hn::ReduceSum(df, hn::Add(even, odd));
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
