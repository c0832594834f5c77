#include "capi/parameters.h"

#include "api/support.h"
#include "capi/call.h"

namespace faiss_aps::capi {
namespace {

int change(FaissApsParameters* handle, FaissApsCall* call,
           absl::FunctionRef<void(Parameters&)> set) {
  return guarded(call, [&] {
    auto* ours = dynamic_cast<Parameters*>(
        reinterpret_cast<faiss::SearchParameters*>(required(handle, "parameters")));
    if (ours == nullptr) fail("these parameters are FAISS's: use faiss_aps_parameters_new");
    set(*ours);
  });
}

}  // namespace

extern "C" {

int faiss_aps_parameters_new(FaissApsParameters** out, FaissApsCall* call) {
  return guarded(call, [&] {
    FaissApsParameters*& made = cleared(out);
    faiss::SearchParameters* parameters = new Parameters();
    made = reinterpret_cast<FaissApsParameters*>(parameters);
  });
}

int faiss_aps_parameters_set_recall_target(FaissApsParameters* parameters, float target,
                                           FaissApsCall* call) {
  return change(parameters, call, [&](Parameters& ours) {
    check_goal({target});
    ours.recall_target = target;
  });
}

int faiss_aps_parameters_set_confidence(FaissApsParameters* parameters, float confidence,
                                        FaissApsCall* call) {
  return change(parameters, call, [&](Parameters& ours) {
    check_goal({1, confidence});
    ours.confidence = confidence;
  });
}

int faiss_aps_parameters_set_label(FaissApsParameters* parameters, const char* label,
                                   FaissApsCall* call) {
  return change(parameters, call, [&](Parameters& ours) { ours.label = required(label, "label"); });
}

int faiss_aps_parameters_set_limits(FaissApsParameters* parameters, size_t nprobe, size_t max_codes,
                                    FaissApsCall* call) {
  return change(parameters, call, [&](Parameters& ours) {
    ours.nprobe = nprobe;
    ours.max_codes = max_codes;
  });
}

int faiss_aps_parameters_set_filter(FaissApsParameters* parameters, const FaissApsFilter* filter,
                                    FaissApsCall* call) {
  return change(parameters, call, [&](Parameters& ours) {
    ours.sel = reinterpret_cast<faiss::IDSelector*>(const_cast<FaissApsFilter*>(filter));
  });
}

int faiss_aps_parameters_set_stats(FaissApsParameters* parameters, FaissApsQueryStats* stats,
                                   size_t capacity, FaissApsCall* call) {
  return change(parameters, call, [&](Parameters& ours) {
    ours.hosts_stats = {stats, stats != nullptr ? capacity : 0};
  });
}

void faiss_aps_parameters_free(FaissApsParameters* parameters) {
  delete reinterpret_cast<faiss::SearchParameters*>(parameters);
}

}  // extern "C"
}  // namespace faiss_aps::capi
