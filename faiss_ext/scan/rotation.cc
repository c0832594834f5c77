#include "faiss_ext/scan/rotation.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "faiss_ext/scan/rotation.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace faiss_aps::scan::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, 16>;

// The orthonormal Hadamard transform of n floats, n a power of two.
HWY_INLINE void hadamard(float* x, size_t n) {
  const Floats df;
  const hn::RebindToSigned<Floats> di;
  constexpr int kLanes = hn::MaxLanes(df);
  const auto lane = hn::Iota(di, 0);
  const auto scale = hn::Set(df, 1 / std::sqrt(static_cast<float>(n)));
  for (size_t i = 0; i < n; i += kLanes) {
    auto v = hn::LoadU(df, x + i);
    HWY_UNROLL(4)
    for (int h = 1; h < kLanes; h *= 2) {
      const auto partner = hn::IndicesFromVec(df, hn::Xor(lane, hn::Set(di, h)));
      const auto upper = hn::RebindMask(df, hn::TestBit(lane, hn::Set(di, h)));
      const auto sign = hn::IfThenElse(upper, hn::Set(df, -1), hn::Set(df, 1));
      v = hn::MulAdd(v, sign, hn::TableLookupLanes(v, partner));
    }
    hn::StoreU(hn::Mul(v, scale), df, x + i);
  }
  for (size_t h = kLanes; h < n; h *= 2) {
    for (size_t pair = 0; pair < n / 2; pair += kLanes) {
      float* low = x + pair + (pair & ~(h - 1));
      const auto a = hn::LoadU(df, low);
      const auto b = hn::LoadU(df, low + h);
      hn::StoreU(hn::Add(a, b), df, low);
      hn::StoreU(hn::Sub(a, b), df, low + h);
    }
  }
}

// Turns each pair (x[i], x[half + i]) by 45 degrees.
HWY_INLINE void mix_halves(float* x, size_t half) {
  const hn::CappedTag<float, 8> df;
  const auto scale = hn::Set(df, std::numbers::sqrt2_v<float> / 2);
  for (size_t i = 0; i < half; i += hn::Lanes(df)) {
    const auto a = hn::LoadU(df, x + i);
    const auto b = hn::LoadU(df, x + half + i);
    hn::StoreU(hn::Mul(hn::Add(a, b), scale), df, x + i);
    hn::StoreU(hn::Mul(hn::Sub(a, b), scale), df, x + half + i);
  }
}

void rotate(const float* x, const float* origin, float weight, size_t d, size_t width,
            const std::vector<float>& signs, float* out) {
  const Floats df;
  for (size_t i = 0; i < width; i += hn::Lanes(df)) {
    const size_t at = std::min(i, d);
    const auto shift = hn::LoadN(df, origin + at, d - at);
    hn::StoreU(hn::NegMulAdd(hn::Set(df, weight), shift, hn::LoadN(df, x + at, d - at)), df,
               out + i);
  }
  // The transform needs a power of two, so it takes the first and the last such window in turn.
  const size_t window = std::bit_floor(width);
  for (size_t round = 0; round * width < signs.size(); ++round) {
    for (size_t i = 0; i < width; i += hn::Lanes(df)) {
      const auto sign = hn::LoadU(df, &signs[round * width + i]);
      hn::StoreU(hn::Mul(hn::LoadU(df, out + i), sign), df, out + i);
    }
    hadamard(out + (round % 2) * (width - window), window);
    if (window != width) mix_halves(out, width / 2);
  }
}

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faiss_aps::scan {

HWY_EXPORT(rotate);

Rotation::Rotation(size_t d) : d_(d), width_(std::max<size_t>(64, hwy::RoundUpTo(d, 16))) {
  constexpr size_t kRounds = 4;
  std::mt19937 random;  // The standard fixes its output, so a reloaded index gets the same sketch.
  signs_.resize(kRounds * width_);
  for (float& sign : signs_) sign = random() % 2 == 0 ? 1.0F : -1.0F;
}

void Rotation::apply(const float* x, const float* origin, float weight, float* out) const {
  HWY_DYNAMIC_DISPATCH(rotate)(x, origin, weight, d_, width_, signs_, out);
}

}  // namespace faiss_aps::scan
#endif
