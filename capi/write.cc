// The calls that change what an index holds.
#include "api/through.h"
#include "capi/call.h"
#include "capi/filter.h"
#include "capi/threads.h"
#include "faiss_aps/faiss_aps.h"

namespace faiss_aps::capi {
namespace {

int with_rows(FaissApsIndex* handle, int64_t n, const float* x, FaissApsCall* call,
              absl::FunctionRef<void(faiss::Index&)> work) {
  return guarded(call, [&] {
    faiss::Index& index = unwrap(handle);
    check_rows(n, x, index.d, "x");
    const ThreadLimit limit(max_threads(index));
    work(index);
  });
}

}  // namespace

extern "C" {

int faiss_aps_train(FaissApsIndex* index, int64_t n, const float* x, FaissApsCall* call) {
  return with_rows(index, n, x, call, [&](faiss::Index& target) { target.train(n, x); });
}

int faiss_aps_add(FaissApsIndex* index, int64_t n, const float* x, FaissApsCall* call) {
  return with_rows(index, n, x, call,
                   [&](faiss::Index& target) { through::add(target, n, x, nullptr); });
}

int faiss_aps_add_with_ids(FaissApsIndex* index, int64_t n, const float* x, const int64_t* ids,
                           FaissApsCall* call) {
  return with_rows(index, n, x, call, [&](faiss::Index& target) {
    check_rows(n, ids, 1, "ids");
    through::add(target, n, x, ids);
  });
}

int faiss_aps_upsert(FaissApsIndex* index, int64_t n, const float* x, const int64_t* ids,
                     FaissApsCall* call) {
  return with_rows(index, n, x, call, [&](faiss::Index& target) {
    check_rows(n, ids, 1, "ids");
    through::upsert(target, n, x, ids);
  });
}

int faiss_aps_calibrate(FaissApsIndex* index, int64_t n, const float* queries, FaissApsCall* call) {
  return with_rows(index, n, queries, call,
                   [&](faiss::Index& target) { calibrate(&target, n, queries); });
}

int faiss_aps_remove_ids(FaissApsIndex* index, const FaissApsFilter* filter, size_t* removed,
                         FaissApsCall* call) {
  return with_rows(index, 0, nullptr, call, [&](faiss::Index& target) {
    const auto* selector = reinterpret_cast<const faiss::IDSelector*>(required(filter, "filter"));
    const size_t count = remove_filtered(target, *selector);
    if (removed != nullptr) *removed = count;
  });
}

int faiss_aps_reset(FaissApsIndex* index, FaissApsCall* call) {
  return with_rows(index, 0, nullptr, call, [](faiss::Index& target) { target.reset(); });
}

}  // extern "C"
}  // namespace faiss_aps::capi
