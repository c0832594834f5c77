#include "capi/filter.h"

#include <omp.h>

#include <atomic>

#include "capi/call.h"

namespace faiss_aps::capi {
namespace {

struct CallbackFilter final : faiss::IDSelector {
  FaissApsFilterCallback callback;
  void* context;
  mutable std::atomic<uint64_t> failures = 0;

  CallbackFilter(FaissApsFilterCallback test, void* its_context)
      : callback(test), context(its_context) {}

  bool is_member(faiss::idx_t id) const override {
    const int answer = callback(context, id);
    if (answer >= 0) return answer > 0;
    // An exception that left one of FAISS's parallel loops would end the process.
    if (omp_get_level() == 0) fail("the filter's callback returned %d for id %d", answer, id);
    ++failures;
    return false;
  }
};

int make_filter(FaissApsFilter** out, FaissApsCall* call,
                absl::FunctionRef<faiss::IDSelector*()> make) {
  return guarded(call, [&] {
    FaissApsFilter*& made = cleared(out);
    made = reinterpret_cast<FaissApsFilter*>(make());
  });
}

}  // namespace

void with_filter(const faiss::IDSelector* selector, absl::FunctionRef<void()> work) {
  const auto* filter = dynamic_cast<const CallbackFilter*>(selector);
  const uint64_t before = filter != nullptr ? filter->failures.load() : 0;
  work();
  if (filter != nullptr && filter->failures != before)
    fail("the filter's callback returned a negative value");
}

extern "C" {

int faiss_aps_filter_bitmap(FaissApsFilter** out, size_t bytes, const uint8_t* bitmap,
                            FaissApsCall* call) {
  return make_filter(out, call, [&] {
    check_rows(static_cast<int64_t>(bytes), bitmap, 1, "bitmap");
    return new faiss::IDSelectorBitmap(bytes, bitmap);
  });
}

int faiss_aps_filter_ids(FaissApsFilter** out, size_t n, const int64_t* ids, FaissApsCall* call) {
  return make_filter(out, call, [&] {
    check_rows(static_cast<int64_t>(n), ids, 1, "ids");
    return new faiss::IDSelectorBatch(n, ids);
  });
}

int faiss_aps_filter_range(FaissApsFilter** out, int64_t first, int64_t end, FaissApsCall* call) {
  return make_filter(out, call, [&] { return new faiss::IDSelectorRange(first, end); });
}

int faiss_aps_filter_callback(FaissApsFilter** out, FaissApsFilterCallback callback, void* context,
                              FaissApsCall* call) {
  return make_filter(out, call,
                     [&] { return new CallbackFilter(required(callback, "callback"), context); });
}

void faiss_aps_filter_free(FaissApsFilter* filter) {
  delete reinterpret_cast<faiss::IDSelector*>(filter);
}

}  // extern "C"
}  // namespace faiss_aps::capi
