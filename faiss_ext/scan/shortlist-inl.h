// How a kernel appends to a Shortlist. Compiled once for each SIMD target, hence the toggle.
#if defined(FAISS_APS_SHORTLIST_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FAISS_APS_SHORTLIST_INL
#undef FAISS_APS_SHORTLIST_INL
#else
#define FAISS_APS_SHORTLIST_INL
#endif

#include <hwy/highway.h>

#include "faiss_ext/scan/shortlist.h"

HWY_BEFORE_NAMESPACE();
namespace faiss_aps::scan::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

/// The shortlist must have room for all that is offered.
template <class Floats>
class Appender {
 public:
  HWY_INLINE Appender(Shortlist& out, float bound) : out_(out), bound_(bound) {}

  /// Appends the lanes that are below the bound, of the first `count`. Lane 0 is at `offset`.
  HWY_INLINE void offer(hn::Vec<Floats> lower, hn::Vec<Floats> error, size_t offset, size_t count) {
    const Floats df;
    const hn::RebindToUnsigned<Floats> du;
    auto keep = hn::Lt(lower, hn::Set(df, bound_));
    if (HWY_LIKELY(hn::AllFalse(df, keep))) return;
    keep = hn::And(keep, hn::FirstN(df, std::min(count, hn::Lanes(df))));
    const size_t n = out_.size;
    hn::CompressStore(lower, keep, df, &out_.lower[n]);
    hn::CompressStore(error, keep, df, &out_.error[n]);
    out_.size +=
        hn::CompressStore(hn::Iota(du, offset), hn::RebindMask(du, keep), du, &out_.offset[n]);
  }

 private:
  Shortlist& out_;
  float bound_;
};

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
