#include "faiss_ext/scan/selection.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "faiss_ext/scan/selection.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "faiss_ext/scan/shortlist-inl.h"

HWY_BEFORE_NAMESPACE();
namespace faiss_aps::scan::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, 16>;

// The word of keys that begins at `first`. The last is filled up with infinity, in `spare`.
HWY_INLINE const float* word_at(std::span<const float> keys, size_t first, float* spare) {
  if (first + kWord <= keys.size()) return &keys[first];
  std::fill_n(spare, kWord, std::numeric_limits<float>::infinity());
  std::copy(keys.begin() + static_cast<ptrdiff_t>(first), keys.end(), spare);
  return spare;
}

// Deals the keys in [from, to) out to the buckets, in turn, and keeps the least of each.
HWY_INLINE void fold(std::span<const float> keys, float from, float to, std::span<float> buckets) {
  const Floats df;
  std::array<float, kWord> spare;
  std::ranges::fill(buckets, to);
  for (size_t first = 0, at = 0; first < keys.size(); first += kWord, at += kWord) {
    if (at == buckets.size()) at = 0;
    const float* word = word_at(keys, first, spare.data());
    HWY_UNROLL(8)
    for (size_t i = 0; i < kWord; i += hn::Lanes(df)) {
      const auto v = hn::LoadU(df, word + i);
      const auto least = hn::LoadU(df, &buckets[at + i]);
      hn::StoreU(hn::MaskedMinOr(least, hn::Ge(v, hn::Set(df, from)), v, least), df,
                 &buckets[at + i]);
    }
  }
}

// Finds a limit such that [from, limit) holds `count` keys or a few more. It bisects, since a pass
// that only counts is far cheaper than one that moves keys; and it does so on buckets, four for
// each key wanted, since few of those keys will share one.
float narrow(std::span<const float> keys, size_t count, float from, float to, float* room) {
  const Floats df;
  const hn::RebindToSigned<Floats> di;
  const std::span buckets(room, hwy::RoundUpTo(std::min(4 * count, keys.size()), kWord));
  fold(keys, from, to, buckets);
  auto least = hn::Inf(df);
  auto most = hn::Neg(least);
  size_t held = 0;
  for (size_t i = 0; i < buckets.size(); i += hn::Lanes(df)) {
    const auto v = hn::LoadU(df, &buckets[i]);
    const auto in = hn::Lt(v, hn::Set(df, to));
    least = hn::Min(least, v);
    most = hn::MaskedMaxOr(most, in, most, v);
    held += hn::CountTrue(df, in);
  }
  float low = hn::ReduceMin(df, least);
  float high = hn::ReduceMax(df, most);
  constexpr int kMaxPasses = 24;  // Equal keys cannot be parted.
  for (int pass = 0; pass < kMaxPasses && held > count + count / 8 + 2 && low < high; ++pass) {
    const float middle = low / 2 + high / 2;
    auto counts = hn::Zero(di);
    for (size_t i = 0; i < buckets.size(); i += hn::Lanes(df)) {
      const auto in = hn::Lt(hn::LoadU(df, &buckets[i]), hn::Set(df, middle));
      counts = hn::Sub(counts, hn::VecFromMask(di, hn::RebindMask(di, in)));
    }
    const auto below = static_cast<size_t>(hn::ReduceSum(di, counts));
    if (below < count) {
      low = middle;
    } else {
      to = high = middle;
      held = below;
    }
  }
  return to;
}

// Calls visit(key, position) for each key in [from, to).
template <class Visit>
HWY_INLINE void for_each_within(std::span<const float> keys, float from, float to, Visit visit) {
  const Floats df;
  std::array<float, kWord> spare;
  for (size_t first = 0; first < keys.size(); first += kWord) {
    const float* word = word_at(keys, first, spare.data());
    uint64_t found = 0;
    HWY_UNROLL(8)
    for (size_t i = 0; i < kWord; i += hn::Lanes(df)) {
      const auto v = hn::LoadU(df, word + i);
      found |=
          hn::BitsFromMask(df, hn::And(hn::Ge(v, hn::Set(df, from)), hn::Lt(v, hn::Set(df, to))))
          << i;
    }
    for_each_bit(found, [&](uint32_t i) { visit(word[i], first + i); });
  }
}

// Writes each key in [from, to) above its position, as an integer that sorts as the float does.
size_t collect(std::span<const float> keys, float from, float to, uint64_t* packed) {
  size_t n = 0;
  for_each_within(keys, from, to, [&](float key, size_t position) {
    const auto bits = std::bit_cast<int32_t>(key);
    const uint64_t sortable =
        static_cast<uint32_t>(bits) ^ (static_cast<uint32_t>(bits >> 31) | 0x80000000U);
    packed[n++] = sortable << 32 | position;
  });
  return n;
}

size_t locate(std::span<const float> keys, float from, float to, uint32_t* positions) {
  size_t n = 0;
  for_each_within(keys, from, to, [&](float /*key*/, size_t at) { positions[n++] = at; });
  return n;
}

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faiss_aps::scan {

HWY_EXPORT(narrow);
HWY_EXPORT(collect);
HWY_EXPORT(locate);

void Selection::reset(std::span<const float> keys) {
  keys_ = keys;
  done_below_ = -std::numeric_limits<float>::infinity();
  const size_t room = keys.size() + 64;
  if (buckets_.size() < room) {
    buckets_.resize(room);
    positions_.resize(room);
    packed_.resize(room);
  }
}

float Selection::narrowed(size_t count, float limit) {
  if (count >= keys_.size()) return limit;
  return HWY_DYNAMIC_DISPATCH(narrow)(keys_, count, done_below_, limit, buckets_.data());
}

float Selection::bound(std::span<const float> keys, size_t count, float limit) {
  reset(keys);
  return narrowed(count, limit);
}

std::span<const uint32_t> Selection::unsorted(std::span<const float> keys, size_t count,
                                              float limit) {
  limit = bound(keys, count, limit);
  return {positions_.data(),
          HWY_DYNAMIC_DISPATCH(locate)(keys_, done_below_, limit, positions_.data())};
}

std::span<const uint32_t> Selection::next(size_t count, float limit) {
  limit = narrowed(count, limit);
  const size_t n = HWY_DYNAMIC_DISPATCH(collect)(keys_, done_below_, limit, packed_.data());
  done_below_ = std::max(done_below_, limit);
  hwy::VQSort(packed_.data(), n, hwy::SortAscending());
  for (size_t i = 0; i < n; ++i) positions_[i] = static_cast<uint32_t>(packed_[i]);
  return {positions_.data(), n};
}

}  // namespace faiss_aps::scan
#endif
