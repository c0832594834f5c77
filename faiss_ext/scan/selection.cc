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

constexpr size_t kLanes = hn::MaxLanes(Floats());
using Word = std::array<hn::Vec<Floats>, kWord / kLanes>;

// The word of keys that begins at `first`. The last is filled up with infinity.
HWY_INLINE Word word_at(std::span<const float> keys, size_t first) {
  const Floats df;
  Word word;
  if (first + kWord <= keys.size()) {
    HWY_UNROLL(16)
    for (size_t i = 0; i < word.size(); ++i) word[i] = hn::LoadU(df, &keys[first + i * kLanes]);
    return word;
  }
  HWY_UNROLL(16)
  for (size_t i = 0; i < word.size(); ++i) {
    const size_t at = std::min(first + i * kLanes, keys.size());
    word[i] = hn::LoadNOr(hn::Inf(df), df, keys.data() + at, keys.size() - at);
  }
  return word;
}

// Deals the keys in [from, to) out to the buckets, in turn, and keeps the least of each.
HWY_INLINE void fold(std::span<const float> keys, float from, float to, std::span<float> buckets) {
  const Floats df;
  for (size_t at = 0; at < buckets.size(); at += kWord) {
    Word least;
    least.fill(hn::Set(df, to));
    for (size_t first = at; first < keys.size(); first += buckets.size()) {
      const Word word = word_at(keys, first);
      HWY_UNROLL(16)
      for (size_t i = 0; i < word.size(); ++i)
        least[i] = hn::MaskedMinOr(least[i], hn::Ge(word[i], hn::Set(df, from)), word[i], least[i]);
    }
    HWY_UNROLL(16)
    for (size_t i = 0; i < least.size(); ++i) hn::StoreU(least[i], df, &buckets[at + i * kLanes]);
  }
}

// Calls visit(vector) for all of some whole words.
template <class Visit>
HWY_INLINE void for_each_vector(std::span<const float> words, Visit visit) {
  for (size_t first = 0; first < words.size(); first += kWord) {
    HWY_UNROLL(16)
    for (size_t i = 0; i < kWord; i += kLanes) visit(hn::LoadU(Floats(), &words[first + i]));
  }
}

HWY_INLINE size_t count_below(std::span<const float> words, float limit) {
  const Floats df;
  size_t count = 0;
  for_each_vector(
      words, [&](auto v) HWY_ATTR { count += hn::CountTrue(df, hn::Lt(v, hn::Set(df, limit))); });
  return count;
}

// Bisects for a limit that leaves `count` of the buckets below it, or a few more.
HWY_INLINE float bisect(std::span<const float> keys, size_t count, float from, float to,
                        std::span<float> buckets) {
  const Floats df;
  fold(keys, from, to, buckets);
  const size_t enough = count + count / 8 + 2;
  if (count_below(buckets, to) <= enough) return to;
  auto least = hn::Inf(df);
  auto most = hn::Neg(least);
  for_each_vector(buckets, [&](auto v) HWY_ATTR {
    least = hn::Min(least, v);
    most = hn::MaskedMaxOr(most, hn::Lt(v, hn::Set(df, to)), most, v);
  });
  float low = hn::ReduceMin(df, least);
  float high = hn::ReduceMax(df, most);
  constexpr int kMaxPasses = 24;  // Equal keys cannot be parted.
  for (int pass = 0; pass < kMaxPasses && low < high; ++pass) {
    const float middle = low / 2 + high / 2;
    const size_t below = count_below(buckets, middle);
    if (below < count) {
      low = middle;
    } else {
      to = high = middle;
      if (below <= enough) break;
    }
  }
  return to;
}

// Finds a limit such that [from, limit) holds `count` keys or a few more. It bisects, since a pass
// that only counts is far cheaper than one that moves keys; and it does so on buckets, four for
// each key wanted, since few of those keys will share one.
float narrow(std::span<const float> keys, size_t count, float from, float to, float* room) {
  const size_t buckets = hwy::RoundUpTo(std::min(4 * count, keys.size()), kWord);
  if (buckets != kWord) return bisect(keys, count, from, to, {room, buckets});
  std::array<float, kWord> in_registers;
  return bisect(keys, count, from, to, in_registers);
}

// Writes the positions of the keys in [from, to), and may write up to kLanes more. A loop over each
// word's hits would mispredict, which costs more than compressing one array.
size_t locate(std::span<const float> keys, float from, float to, uint32_t* positions) {
  const Floats df;
  const hn::RebindToUnsigned<Floats> du;
  size_t n = 0;
  for (size_t first = 0; first < keys.size(); first += kWord) {
    const Word word = word_at(keys, first);
    HWY_UNROLL(16)
    for (size_t i = 0; i < word.size(); ++i) {
      const auto in = hn::And(hn::Ge(word[i], hn::Set(df, from)), hn::Lt(word[i], hn::Set(df, to)));
      const auto all = hn::Iota(du, first + i * kLanes);
      hn::StoreU(hn::Compress(all, hn::RebindMask(du, in)), du, positions + n);
      n += hn::CountTrue(df, in);
    }
  }
  return n;
}

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faiss_aps::scan {

HWY_EXPORT(narrow);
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
  const size_t n = HWY_DYNAMIC_DISPATCH(locate)(keys_, done_below_, limit, positions_.data());
  done_below_ = std::max(done_below_, limit);
  // Each key goes above its position, as an integer that sorts as the float does.
  for (size_t i = 0; i < n; ++i) {
    const auto bits = std::bit_cast<int32_t>(keys_[positions_[i]]);
    const uint64_t sortable =
        static_cast<uint32_t>(bits) ^ (static_cast<uint32_t>(bits >> 31) | 0x80000000U);
    packed_[i] = sortable << 32 | positions_[i];
  }
  hwy::VQSort(packed_.data(), n, hwy::SortAscending());
  for (size_t i = 0; i < n; ++i) positions_[i] = static_cast<uint32_t>(packed_[i]);
  return {positions_.data(), n};
}

}  // namespace faiss_aps::scan
#endif
