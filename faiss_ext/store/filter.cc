#include "faiss_ext/store/filter.h"

#include <faiss/IndexIDMap.h>

#include <algorithm>
#include <array>

#include "faiss_ext/scan/id_tests.h"

namespace faiss_aps {
namespace {

using faiss::idx_t;
using Ids = std::span<const idx_t>;

size_t select_in_batch(const faiss::IDSelectorBatch& batch, Ids ids, uint32_t* passed) {
  const size_t likely = scan::select_in_bitmap(ids, batch.mask, batch.bloom, passed);
  return std::remove_if(passed, passed + likely,
                        [&](uint32_t i) { return !batch.set.contains(ids[i]); }) -
         passed;
}

}  // namespace

Filter::Filter(const faiss::IDSelector& selector) {
  if (const auto* range = exactly<faiss::IDSelectorRange>(selector)) {
    select_ = [range](Ids ids, uint32_t* passed) {
      return scan::select_in_range(ids, range->imin, range->imax, passed);
    };
  } else if (const auto* bitmap = exactly<faiss::IDSelectorBitmap>(selector)) {
    select_ = [bitmap](Ids ids, uint32_t* passed) {
      return scan::select_in_bitmap(ids, -1, {bitmap->bitmap, bitmap->n}, passed);
    };
  } else if (const auto* batch = exactly<faiss::IDSelectorBatch>(selector)) {
    select_ = [batch](Ids ids, uint32_t* passed) { return select_in_batch(*batch, ids, passed); };
  } else if (const auto* array = exactly<faiss::IDSelectorArray>(selector)) {
    // Its own test walks the whole array for each id.
    select_ = [hashed = std::make_shared<faiss::IDSelectorBatch>(array->n, array->ids)](
                  Ids ids, uint32_t* passed) { return select_in_batch(*hashed, ids, passed); };
  } else if (const auto* mapped = exactly<faiss::IDSelectorTranslated>(selector)) {
    select_ = [mapped, inner = Filter(*mapped->sel)](Ids ids, uint32_t* passed) {
      std::array<idx_t, 256> outer;
      size_t n = 0;
      for (size_t first = 0; first < ids.size(); first += outer.size()) {
        const size_t count = std::min(outer.size(), ids.size() - first);
        for (size_t i = 0; i < count; ++i) outer[i] = mapped->id_map[ids[first + i]];
        const size_t end = n + inner.select(std::span(outer).first(count), passed + n);
        for (; n < end; ++n) passed[n] += first;
      }
      return n;
    };
  } else {
    select_ = [&selector](Ids ids, uint32_t* passed) {
      size_t n = 0;
      for (size_t i = 0; i < ids.size(); ++i) {
        passed[n] = i;
        n += static_cast<size_t>(selector.is_member(ids[i]));
      }
      return n;
    };
  }
}

}  // namespace faiss_aps
