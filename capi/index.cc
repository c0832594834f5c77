// Making, describing and freeing an index.
#include "api/wrappers.h"
#include "capi/call.h"
#include "capi/threads.h"
#include "faiss_aps/faiss_aps.h"

namespace faiss_aps::capi {
namespace {

static_assert(FAISS_APS_METRIC_L2 == int{faiss::METRIC_L2} &&
              FAISS_APS_METRIC_INNER_PRODUCT == int{faiss::METRIC_INNER_PRODUCT});

faiss::MetricType checked_metric(int metric) {
  if (metric < 0 || (metric > faiss::METRIC_Lp && metric < faiss::METRIC_Canberra) ||
      metric > faiss::METRIC_NaNEuclidean) {
    fail("metric %d is unknown: use FAISS_APS_METRIC_L2 or FAISS_APS_METRIC_INNER_PRODUCT", metric);
  }
  return static_cast<faiss::MetricType>(metric);
}

// A field that the writes of a maintained index change under its lock.
template <class Field>
int64_t read_field(const FaissApsIndex* handle, Field faiss::Index::* field) {
  int64_t value = -1;
  guarded(nullptr, [&] {
    const faiss::Index& index = unwrap(handle);
    Leaf{const_cast<faiss::Index*>(&index)}.among_readers([&] { value = index.*field; });
  });
  return value;
}

}  // namespace

extern "C" {

const char* faiss_aps_version() { return FAISS_APS_VERSION; }
int faiss_aps_abi_version() { return FAISS_APS_ABI_VERSION; }

int faiss_aps_index_factory(FaissApsIndex** out, int d, const char* description, int metric,
                            FaissApsCall* call) {
  return guarded(call, [&] {
    FaissApsIndex*& made = cleared(out);
    if (d < 1) fail("dimension %d must be at least 1", d);
    made = make_index([&] { return index_factory(d, description, checked_metric(metric)); });
  });
}

int faiss_aps_upgrade(FaissApsIndex** index, FaissApsCall* call) {
  return guarded(call, [&] {
    faiss::Index& stock = unwrap(*required(index, "index"));
    *index = make_index([&] { return upgrade(&stock); });
  });
}

int faiss_aps_clone_index(const FaissApsIndex* index, FaissApsIndex** out, FaissApsCall* call) {
  return guarded(call, [&] {
    FaissApsIndex*& copy = cleared(out);
    const ThreadLimit limit(max_threads(unwrap(index)));
    copy = wrap(faiss_aps::clone_index(&unwrap(index)));
  });
}

void faiss_aps_free(FaissApsIndex* index) { delete reinterpret_cast<faiss::Index*>(index); }

int faiss_aps_d(const FaissApsIndex* index) { return index != nullptr ? unwrap(index).d : -1; }

int faiss_aps_metric_type(const FaissApsIndex* index) {
  return index != nullptr ? static_cast<int>(unwrap(index).metric_type) : -1;
}

int64_t faiss_aps_ntotal(const FaissApsIndex* index) {
  return read_field(index, &faiss::Index::ntotal);
}

int faiss_aps_is_trained(const FaissApsIndex* index) {
  return static_cast<int>(read_field(index, &faiss::Index::is_trained));
}

}  // extern "C"
}  // namespace faiss_aps::capi
