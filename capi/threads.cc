#include "capi/threads.h"

#include <atomic>
#include <typeinfo>

#include "capi/call.h"
#include "capi/settings.h"
#include "faiss_aps/faiss_aps.h"

namespace faiss_aps::capi {
namespace {

// A database has threads of its own, and wants no others unless it asks.
std::atomic<int> default_max_threads = 1;

int checked_limit(int most) {
  if (most < 0) fail("the thread limit is %d: give 1 or more, or 0 to leave it to OpenMP", most);
  return most;
}

const Adaptive* settings_of(const faiss::Index& index) {
  // The walk below would add a tenth to the write of one vector.
  if (typeid(index) == typeid(IndexMaintained))
    return &static_cast<const IndexMaintained&>(index).settings();
  const std::vector<Adaptive*> ours = find_adaptive(const_cast<faiss::Index*>(&index));
  return ours.empty() ? nullptr : ours[0];
}

}  // namespace

int max_threads(const faiss::Index& index, bool for_one_query) {
  const Adaptive* ours = settings_of(index);
  if (for_one_query && (ours == nullptr || !ours->parallel_query)) return 1;
  return ours != nullptr ? ours->max_threads : default_max_threads.load();
}

FaissApsIndex* make_index(absl::FunctionRef<faiss::Index*()> make) {
  const int most = default_max_threads;
  const ThreadLimit limit(most);
  faiss::Index* index = make();
  for (Adaptive* part : find_adaptive(index)) part->max_threads = most;
  return wrap(index);
}

extern "C" {

int faiss_aps_set_default_max_threads(int most, FaissApsCall* call) {
  return guarded(call, [&] { default_max_threads = checked_limit(most); });
}

int faiss_aps_set_max_threads(FaissApsIndex* index, int most, FaissApsCall* call) {
  return guarded(call, [&] {
    change_settings(index, [&](Adaptive& part) { part.max_threads = checked_limit(most); });
  });
}

int faiss_aps_set_parallel_query(FaissApsIndex* index, int on, FaissApsCall* call) {
  return guarded(call, [&] {
    change_settings(index, [&](Adaptive& part) { part.parallel_query = on != 0; });
  });
}

}  // extern "C"
}  // namespace faiss_aps::capi
