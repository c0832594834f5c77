#include "capi/settings.h"

#include "api/support.h"
#include "api/wrappers.h"
#include "capi/call.h"
#include "capi/threads.h"
#include "faiss_aps/faiss_aps.h"

namespace faiss_aps::capi {

void change_settings(FaissApsIndex* index, absl::FunctionRef<void(Adaptive&)> change) {
  const std::vector<Leaf> found = leaves_of(&unwrap(index));
  if (!std::ranges::all_of(found, &Leaf::adaptive)) {
    fail(
        "a stock index has no such setting: build it with the factory token \"APS\", or pass it "
        "to faiss_aps_upgrade");
  }
  for (const Leaf& leaf : found) leaf.exclusively([&] { change(*leaf.adaptive()); });
}

extern "C" {

int faiss_aps_set_recall_target(FaissApsIndex* index, float target, FaissApsCall* call) {
  return guarded(call, [&] { set_recall_target(&unwrap(index), target); });
}

int faiss_aps_get_recall_target(const FaissApsIndex* index, float* target, FaissApsCall* call) {
  return guarded(call, [&] { *required(target, "target") = get_recall_target(&unwrap(index)); });
}

int faiss_aps_set_confidence(FaissApsIndex* index, float confidence, FaissApsCall* call) {
  return guarded(call, [&] {
    check_goal({1, confidence});
    change_settings(index, [&](Adaptive& part) { part.confidence = confidence; });
  });
}

int faiss_aps_set_learning(FaissApsIndex* index, int on, FaissApsCall* call) {
  return guarded(call,
                 [&] { change_settings(index, [&](Adaptive& part) { part.learning = on != 0; }); });
}

int faiss_aps_set_links(FaissApsIndex* index, int count, FaissApsCall* call) {
  return guarded(call, [&] {
    if (count < 0) fail("a vector cannot have %d links", count);
    change_settings(index, [&](Adaptive& part) { part.set_links(count); });
  });
}

int faiss_aps_make_direct_map(FaissApsIndex* index, FaissApsCall* call) {
  return guarded(call, [&] {
    for (const Leaf& leaf : leaves_of(&unwrap(index))) {
      auto* ivf = dynamic_cast<faiss::IndexIVF*>(leaf.index);
      if (ivf != nullptr && ivf->direct_map.no())
        ivf->set_direct_map_type(faiss::DirectMap::Hashtable);
    }
  });
}

int faiss_aps_supply_originals(FaissApsIndex* index, FaissApsOriginalsCallback callback,
                               void* context, FaissApsCall* call) {
  return guarded(call, [&] {
    const auto original = [callback = required(callback, "callback"), context](idx_t id, float* x) {
      if (const int status = callback(context, id, x); status != 0)
        fail("the callback for originals returned %d for id %d", status, id);
    };
    change_settings(index, [&](Adaptive& part) { part.supply_originals(original); });
  });
}

}  // extern "C"
}  // namespace faiss_aps::capi
