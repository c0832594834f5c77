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

// The Hadamard transform of one register. Shuffles within 128 bits are the quick ones.
HWY_INLINE hn::Vec<Floats> within_register(hn::Vec<Floats> v) {
  const Floats df;
  const hn::RebindToSigned<Floats> di;
  const auto sign = [&](int h) HWY_ATTR {
    const auto upper = hn::RebindMask(df, hn::TestBit(hn::Iota(di, 0), hn::Set(di, h)));
    return hn::IfThenElse(upper, hn::Set(df, -1), hn::Set(df, 1));
  };
  v = hn::MulAdd(v, sign(1), hn::Shuffle2301(v));
  v = hn::MulAdd(v, sign(2), hn::Shuffle1032(v));
  if constexpr (hn::MaxLanes(df) > 4) v = hn::MulAdd(v, sign(4), hn::SwapAdjacentBlocks(v));
  if constexpr (hn::MaxLanes(df) > 8) v = hn::MulAdd(v, sign(8), hn::ConcatLowerUpper(df, v, v));
  return v;
}

// Stores the Hadamard transform across four registers, `apart` floats from each other.
HWY_INLINE void store_across(hn::Vec<Floats> a, hn::Vec<Floats> b, hn::Vec<Floats> c,
                             hn::Vec<Floats> d, float* x, size_t apart) {
  const Floats df;
  hn::StoreU(hn::Add(hn::Add(a, b), hn::Add(c, d)), df, x);
  hn::StoreU(hn::Add(hn::Sub(a, b), hn::Sub(c, d)), df, x + apart);
  hn::StoreU(hn::Sub(hn::Add(a, b), hn::Add(c, d)), df, x + 2 * apart);
  hn::StoreU(hn::Sub(hn::Sub(a, b), hn::Sub(c, d)), df, x + 3 * apart);
}

// Multiplies n >= 64 floats by `factors`, and takes their Hadamard transform. n is a power of two.
HWY_INLINE void hadamard(float* x, const float* factors, size_t n) {
  const Floats df;
  constexpr size_t kLanes = hn::MaxLanes(df);
  for (size_t i = 0; i < n; i += 4 * kLanes) {
    const auto load = [&](size_t j) HWY_ATTR {
      return within_register(hn::Mul(hn::LoadU(df, x + i + j), hn::LoadU(df, factors + i + j)));
    };
    store_across(load(0), load(kLanes), load(2 * kLanes), load(3 * kLanes), x + i, kLanes);
  }
  size_t h = 4 * kLanes;
  for (; 4 * h <= n; h *= 4) {
    for (size_t i = 0; i < n / 4; i += kLanes) {
      float* at = x + i + 3 * (i & ~(h - 1));
      store_across(hn::LoadU(df, at), hn::LoadU(df, at + h), hn::LoadU(df, at + 2 * h),
                   hn::LoadU(df, at + 3 * h), at, h);
    }
  }
  for (size_t i = 0; h < n && i < h; i += kLanes) {
    const auto a = hn::LoadU(df, x + i);
    const auto b = hn::LoadU(df, x + h + i);
    hn::StoreU(hn::Add(a, b), df, x + i);
    hn::StoreU(hn::Sub(a, b), df, x + h + i);
  }
}

// Turns each pair (x[i], x[half + i]) by 45 degrees.
HWY_INLINE void mix_halves(float* x, size_t half) {
  const hn::CappedTag<float, 8> df;
  const auto scale = hn::Set(df, std::numbers::sqrt2_v<float> / 2);
  for (size_t i = 0; i < half; i += hn::Lanes(df)) {
    const auto a = hn::LoadU(df, x + i);
    const auto b = hn::Mul(hn::LoadU(df, x + half + i), scale);
    hn::StoreU(hn::MulAdd(a, scale, b), df, x + i);
    hn::StoreU(hn::MulSub(a, scale, b), df, x + half + i);
  }
}

void rotate(const float* x, const float* origin, float weight, size_t d, size_t width,
            const Aligned<float>& factors, float* out) {
  const Floats df;
  size_t i = 0;
  for (; i + hn::Lanes(df) <= d; i += hn::Lanes(df)) {
    hn::StoreU(hn::NegMulAdd(hn::Set(df, weight), hn::LoadU(df, origin + i), hn::LoadU(df, x + i)),
               df, out + i);
  }
  for (; i < width; i += hn::Lanes(df)) {
    const size_t at = std::min(i, d);
    const auto shift = hn::LoadN(df, origin + at, d - at);
    hn::StoreU(hn::NegMulAdd(hn::Set(df, weight), shift, hn::LoadN(df, x + at, d - at)), df,
               out + i);
  }
  // The transform needs a power of two, so it takes the first and the last such window in turn.
  const size_t window = std::bit_floor(width);
  for (size_t round = 0; round * window < factors.size(); ++round) {
    hadamard(out + (round % 2) * (width - window), &factors[round * window], window);
    if (window != width) mix_halves(out, width / 2);
  }
}

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faiss_aps::scan {

HWY_EXPORT(rotate);

Rotation::Rotation(size_t d) : d_(d), width_(std::max<size_t>(64, hwy::RoundUpTo(d, 16))) {
  const size_t window = std::bit_floor(width_);
  const size_t rounds = window == width_ ? 3 : 4;
  const float scale = 1 / std::sqrt(static_cast<float>(window));
  std::mt19937 random;  // The standard fixes its output, so a reloaded index gets the same sketch.
  factors_.resize(rounds * window);
  for (float& factor : factors_) factor = random() % 2 == 0 ? scale : -scale;
}

void Rotation::apply(const float* x, const float* origin, float weight, float* out) const {
  HWY_DYNAMIC_DISPATCH(rotate)(x, origin, weight, d_, width_, factors_, out);
}

}  // namespace faiss_aps::scan
#endif
