#include "faiss_ext/scan/narrow_floats.h"

#include <cstring>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "faiss_ext/scan/narrow_floats.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace faiss_aps::scan::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Integers = hn::Rebind<int8_t, Floats>;
using Halves = hn::Rebind<hwy::float16_t, Floats>;

void narrow_vector(const float* x, const float* centre, size_t d, size_t width, uint8_t* out) {
  constexpr float kLargest =
      127;  // for either type; each vector has its own scale, so nothing clips
  const Floats df;
  const auto difference = [&](size_t i) HWY_ATTR {
    return hn::Sub(hn::LoadN(df, x + i, d - i), hn::LoadN(df, centre + i, d - i));
  };
  auto largest = hn::Set(df, kLargest * std::numeric_limits<float>::min());
  for (size_t i = 0; i < d; i += hn::Lanes(df)) largest = hn::Max(largest, hn::Abs(difference(i)));
  const float scale = hn::ReduceMax(df, largest) / kLargest;
  std::memcpy(out, &scale, sizeof(scale));
  out += sizeof(scale);
  for (size_t i = 0; i < d; i += hn::Lanes(df)) {
    const auto v = hn::Mul(difference(i), hn::Set(df, 1 / scale));
    if (width == 1) {
      hn::StoreN(hn::DemoteTo(Integers(), hn::NearestInt(v)), Integers(),
                 reinterpret_cast<int8_t*>(out) + i, d - i);
    } else {
      hn::StoreN(hn::DemoteTo(Halves(), v), Halves(), reinterpret_cast<hwy::float16_t*>(out) + i,
                 d - i);
    }
  }
}

void widen_vector(const uint8_t* narrowed, const float* centre, size_t d, size_t width,
                  float* out) {
  const Floats df;
  const hn::RebindToSigned<Floats> di;
  float scale = 0;
  std::memcpy(&scale, narrowed, sizeof(scale));
  const auto* integers = reinterpret_cast<const int8_t*>(narrowed + sizeof(scale));
  const auto* halves = reinterpret_cast<const hwy::float16_t*>(narrowed + sizeof(scale));
  for (size_t i = 0; i < d; i += hn::Lanes(df)) {
    const size_t count = std::min(hn::Lanes(df), d - i);
    const auto v =
        width == 1
            ? hn::ConvertTo(df, hn::PromoteTo(di, hn::LoadN(Integers(), integers + i, count)))
            : hn::PromoteTo(df, hn::LoadN(Halves(), halves + i, count));
    hn::StoreN(hn::MulAdd(v, hn::Set(df, scale), hn::LoadN(df, centre + i, count)), df, out + i,
               count);
  }
}

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faiss_aps::scan {

HWY_EXPORT(narrow_vector);
HWY_EXPORT(widen_vector);

void narrow_vector(const float* x, const float* centre, size_t d, size_t width, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(narrow_vector)(x, centre, d, width, out);
}

void widen_vector(const uint8_t* narrowed, const float* centre, size_t d, size_t width,
                  float* out) {
  HWY_DYNAMIC_DISPATCH(widen_vector)(narrowed, centre, d, width, out);
}

}  // namespace faiss_aps::scan
#endif
