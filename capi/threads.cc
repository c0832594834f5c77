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

}  // namespace

int max_threads(const faiss::Index& index) {
  // The walk below would add a tenth to the write of one vector.
  if (typeid(index) == typeid(IndexMaintained))
    return static_cast<const IndexMaintained&>(index).settings().max_threads;
  const std::vector<Adaptive*> ours = find_adaptive(const_cast<faiss::Index*>(&index));
  return ours.empty() ? default_max_threads.load() : ours[0]->max_threads;
}

FaissApsIndex* make_index(absl::FunctionRef<faiss::Index*()> make) {
  const int most = default_max_threads;
  const probe::ThreadLimit limit(most);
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

}  // extern "C"
}  // namespace faiss_aps::capi
