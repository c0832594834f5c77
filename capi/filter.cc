#include "capi/filter.h"

#include <faiss/IndexIDMap.h>
#include <omp.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "api/through.h"
#include "api/wrappers.h"
#include "capi/call.h"

namespace faiss_aps::capi {
namespace {

struct CallbackFilter final : faiss::IDSelector {
  FaissApsFilterCallback callback;
  void* context;
  int level = 0;  // of OpenMP's nesting, where it is safe to throw
  mutable std::atomic<uint64_t> failures = 0;

  CallbackFilter(FaissApsFilterCallback test, void* its_context)
      : callback(test), context(its_context) {}

  bool is_member(faiss::idx_t id) const override {
    const int answer = callback(context, id);
    if (answer >= 0) return answer > 0;
    // An exception that left one of FAISS's parallel loops would end the process.
    if (omp_get_level() == level) fail("the filter's callback returned %d for id %d", answer, id);
    ++failures;
    return false;
  }
};

// Passes nothing, and notes the ids that another selector passes.
struct Recorder final : faiss::IDSelector {
  const faiss::IDSelector& selector;
  mutable std::mutex mutex;
  mutable std::vector<faiss::idx_t> ids;

  explicit Recorder(const faiss::IDSelector& other) : selector(other) {}

  bool is_member(faiss::idx_t id) const override {
    if (!selector.is_member(id)) return false;
    const std::scoped_lock lock(mutex);
    ids.push_back(id);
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

size_t remove_filtered(faiss::Index& index, const faiss::IDSelector& selector) {
  const auto* filter = dynamic_cast<const CallbackFilter*>(&selector);
  if (filter == nullptr) return through::remove(index, selector);
  CallbackFilter own(filter->callback, filter->context);
  own.level = omp_get_level();
  // Ours ask about every id first, on this thread. FAISS's remove as they ask.
  if (adaptive_in(index) != nullptr && find_layer<faiss::IndexIDMap>(index) == nullptr)
    return through::remove(index, own);
  const Recorder passed(own);
  with_filter(&own, [&] { through::remove(index, passed); });
  return through::remove(index, faiss::IDSelectorBatch(passed.ids.size(), passed.ids.data()));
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
