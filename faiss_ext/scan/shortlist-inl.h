// How a kernel picks a few of many keys. Compiled once for each SIMD target, hence the toggle.
#if defined(FAISS_APS_SHORTLIST_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FAISS_APS_SHORTLIST_INL
#undef FAISS_APS_SHORTLIST_INL
#else
#define FAISS_APS_SHORTLIST_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <bit>

#include "faiss_ext/scan/shortlist.h"

HWY_BEFORE_NAMESPACE();
namespace faiss_aps::scan::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// Keys are tested this many at a time, into one word: a branch for each register mispredicts, and
/// compressing is slow without AVX-512.
inline constexpr size_t kWord = 64;

/// Calls visit(i) for each bit i that is set.
template <class Visit>
HWY_INLINE void for_each_bit(uint64_t bits, Visit visit) {
  for (; bits != 0; bits &= bits - 1) visit(static_cast<uint32_t>(std::countr_zero(bits)));
}

/// Takes the estimates of up to kWord vectors, and appends those that are below the bound.
template <class Floats>
class Appender {
 public:
  HWY_INLINE explicit Appender(float bound) : bound_(bound) {}

  HWY_INLINE void put(size_t i, hn::Vec<Floats> lower) {
    const Floats df;
    hn::Store(lower, df, &lower_[i]);
    below_ |= hn::BitsFromMask(df, hn::Lt(lower, hn::Set(df, bound_)));
    below_ = std::rotr(below_, static_cast<int>(hn::Lanes(df)));
  }

  /// The first `count` have been put, in order, and begin at `offset`. `out` must have room.
  template <class ErrorOf>
  HWY_INLINE void flush(size_t offset, size_t count, ErrorOf error_of, Shortlist& out) {
    const uint64_t in_order = below_ >> (kWord - hwy::RoundUpTo(count, hn::Lanes(Floats())));
    below_ = 0;
    for_each_bit(in_order & (~uint64_t{0} >> (kWord - count)),
                 [&](uint32_t i) { out.push(lower_[i], error_of(i), offset + i); });
  }

 private:
  HWY_ALIGN std::array<float, kWord> lower_;
  float bound_;
  uint64_t below_ = 0;
};

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
