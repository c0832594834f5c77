#include "faiss_ext/scan/selection.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "faiss_ext/scan/selection.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace faiss_aps::scan::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;

// Loads keys from position i on; lanes past the end hold infinity.
HWY_INLINE hn::Vec<Floats> load_keys(std::span<const float> keys, size_t i) {
  const Floats df;
  if (i + hn::Lanes(df) <= keys.size()) return hn::LoadU(df, &keys[i]);
  return hn::LoadNOr(hn::Inf(df), df, &keys[i], keys.size() - i);
}

HWY_INLINE hn::Mask<Floats> within(hn::Vec<Floats> v, float from, float to) {
  return hn::And(hn::Ge(v, hn::Set(Floats(), from)), hn::Lt(v, hn::Set(Floats(), to)));
}

// Finds a limit such that [from, limit) holds `count` keys or a few more, by bisection: a pass
// that only counts is far cheaper than one that moves keys.
float narrow(std::span<const float> keys, size_t count, float from, float to) {
  const Floats df;
  auto least = hn::Inf(df);
  auto most = hn::Neg(least);
  size_t held = 0;
  for (size_t i = 0; i < keys.size(); i += hn::Lanes(df)) {
    const auto v = load_keys(keys, i);
    const auto in = within(v, from, to);
    least = hn::MaskedMinOr(least, in, least, v);
    most = hn::MaskedMaxOr(most, in, most, v);
    held += hn::CountTrue(df, in);
  }
  float low = hn::ReduceMin(df, least);
  float high = hn::ReduceMax(df, most);
  constexpr int kMostPasses = 24;  // Equal keys cannot be parted.
  for (int pass = 0; pass < kMostPasses && held > count + count / 4 + 2 && low < high; ++pass) {
    const float middle = low / 2 + high / 2;
    size_t below = 0;
    for (size_t i = 0; i < keys.size(); i += hn::Lanes(df)) {
      below += hn::CountTrue(df, within(load_keys(keys, i), from, middle));
    }
    if (below < count) {
      low = middle;
    } else {
      to = high = middle;
      held = below;
    }
  }
  return to;
}

size_t collect(std::span<const float> keys, float from, float to, float* found, uint32_t* where) {
  const Floats df;
  const hn::RebindToUnsigned<Floats> du;
  size_t n = 0;
  for (size_t i = 0; i < keys.size(); i += hn::Lanes(df)) {
    const auto v = load_keys(keys, i);
    const auto in = within(v, from, to);
    hn::CompressStore(v, in, df, found + n);
    n += hn::CompressStore(hn::Iota(du, i), hn::RebindMask(du, in), du, where + n);
  }
  return n;
}

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faiss_aps::scan {

HWY_EXPORT(narrow);
HWY_EXPORT(collect);

namespace {

// An integer that sorts as the float does.
uint64_t sortable(float key) {
  const auto bits = std::bit_cast<uint32_t>(key);
  return bits ^ (static_cast<uint32_t>(std::bit_cast<int32_t>(bits) >> 31) | 0x80000000U);
}

}  // namespace

void Selection::reset(std::span<const float> keys) {
  keys_ = keys;
  done_below_ = -std::numeric_limits<float>::infinity();
  const size_t room = keys.size() + HWY_MAX_BYTES;
  if (found_.size() < room) {
    found_.resize(room);
    positions_.resize(room);
    packed_.resize(room);
  }
}

std::span<const uint32_t> Selection::next(size_t count, float limit) {
  if (count < keys_.size()) limit = HWY_DYNAMIC_DISPATCH(narrow)(keys_, count, done_below_, limit);
  const size_t n =
      HWY_DYNAMIC_DISPATCH(collect)(keys_, done_below_, limit, found_.data(), positions_.data());
  done_below_ = std::max(done_below_, limit);
  for (size_t i = 0; i < n; ++i) packed_[i] = sortable(found_[i]) << 32 | positions_[i];
  hwy::VQSort(packed_.data(), n, hwy::SortAscending());
  for (size_t i = 0; i < n; ++i) positions_[i] = static_cast<uint32_t>(packed_[i]);
  return {positions_.data(), n};
}

}  // namespace faiss_aps::scan
#endif
