#include "faiss_ext/scan/id_tests.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "faiss_ext/scan/id_tests.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace faiss_aps::scan::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Ids are read in one sweep from memory, ahead of which the hardware is slow to run.
constexpr size_t kAhead = 128;

size_t select_in_range(std::span<const int64_t> ids, int64_t least, int64_t end, uint32_t* passed) {
  const hn::ScalableTag<int64_t> di;
  const hn::Rebind<uint32_t, decltype(di)> d32;
  size_t n = 0;
  for (size_t i = 0; i < ids.size(); i += hn::Lanes(di)) {
    __builtin_prefetch(ids.data() + i + kAhead);
    const auto v = i + hn::Lanes(di) <= ids.size()
                       ? hn::LoadU(di, &ids[i])
                       : hn::LoadNOr(hn::Set(di, end), di, &ids[i], ids.size() - i);
    const auto in = hn::And(hn::Ge(v, hn::Set(di, least)), hn::Lt(v, hn::Set(di, end)));
    n += hn::CompressStore(hn::Iota(d32, i), hn::DemoteMaskTo(d32, di, in), d32, passed + n);
  }
  return n;
}

// Scalar loads beat a gather here, and cannot read past the bitmap.
size_t select_in_bitmap(std::span<const int64_t> ids, int64_t mask, std::span<const uint8_t> bitmap,
                        uint32_t* passed) {
  size_t n = 0;
  const auto test = [&](size_t i) HWY_ATTR {
    const auto bit = static_cast<uint64_t>(ids[i] & mask);
    passed[n] = i;
    if (HWY_LIKELY(bit / 8 < bitmap.size())) n += bitmap[bit / 8] >> (bit % 8) & 1;
  };
  size_t i = 0;
  for (; i + 8 <= ids.size(); i += 8) {
    __builtin_prefetch(ids.data() + i + kAhead);
    HWY_UNROLL(8)
    for (size_t j = 0; j < 8; ++j) test(i + j);
  }
  for (; i < ids.size(); ++i) test(i);
  return n;
}

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faiss_aps::scan {

HWY_EXPORT(select_in_range);
HWY_EXPORT(select_in_bitmap);

size_t select_in_range(std::span<const int64_t> ids, int64_t least, int64_t end, uint32_t* passed) {
  return HWY_DYNAMIC_DISPATCH(select_in_range)(ids, least, end, passed);
}

size_t select_in_bitmap(std::span<const int64_t> ids, int64_t mask, std::span<const uint8_t> bitmap,
                        uint32_t* passed) {
  return HWY_DYNAMIC_DISPATCH(select_in_bitmap)(ids, mask, bitmap, passed);
}

}  // namespace faiss_aps::scan
#endif
