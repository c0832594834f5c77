// Statistics and maintenance reports, as named values, so that fields can be added under one ABI.
#include <absl/strings/str_replace.h>
#include <nlohmann/json.hpp>

#include <string>

#include "capi/call.h"
#include "faiss_aps/faiss_aps.h"

struct FaissApsReport {
  nlohmann::json values;
  std::string text = values.dump();
};

namespace faiss_aps {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(AuditedRecall, queries, mean, low, high, p10, p50)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(ListHealth, lists, empty, mean, p50, p99, max)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(MemoryUse, lists, quantizers, direct_map, sketch,
                                                  routing, calibration, originals, links)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Ceiling, k, recall, error, below_target,
                                                  lost_to_codes, lost_to_lists)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(Statistics, recall_target, reference, confirmed,
                                                  state, queries, audits, capped, invalid,
                                                  requested_recall, estimated_recall, audited,
                                                  d_eff, lists_per_query, vectors_per_query,
                                                  reranked_per_query, walked_share, unlinked,
                                                  audit_work_share, list_health, bytes, simd)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(MaintenanceReport, splits, merges, refinements,
                                                  compactions, discarded, vectors_moved,
                                                  lists_before, lists_after, queries_seen,
                                                  predicted_gain, seconds, finished, summary)

namespace capi {
namespace {

FaissApsReport* report_of(const Statistics& found) {
  nlohmann::json values = found;
  values["ceiling"] = found.ceiling ? nlohmann::json(*found.ceiling) : nlohmann::json();
  values["bytes"]["total"] = found.bytes.total();
  return new FaissApsReport{std::move(values)};
}

}  // namespace

extern "C" {

int faiss_aps_statistics(const FaissApsIndex* index, FaissApsReport** out, FaissApsCall* call) {
  return guarded(call, [&] {
    FaissApsReport*& made = cleared(out);
    made = report_of(statistics(&unwrap(index)));
  });
}

int faiss_aps_label_statistics(const FaissApsIndex* index, const char* label, FaissApsReport** out,
                               FaissApsCall* call) {
  return guarded(call, [&] {
    FaissApsReport*& made = cleared(out);
    made = report_of(statistics(&unwrap(index), required(label, "label")));
  });
}

int faiss_aps_memory_use(const FaissApsIndex* index, uint64_t* bytes, FaissApsCall* call) {
  return guarded(call,
                 [&] { *required(bytes, "bytes") = statistics(&unwrap(index)).bytes.total(); });
}

int faiss_aps_maintain(FaissApsIndex* index, double seconds, FaissApsReport** report,
                       FaissApsCall* call) {
  return guarded(call, [&] {
    if (report != nullptr) *report = nullptr;
    const MaintenanceReport done = maintain(&unwrap(index), {.seconds = seconds});
    if (report != nullptr) *report = new FaissApsReport{done};
  });
}

int faiss_aps_report_number(const FaissApsReport* report, const char* name, double* value,
                            FaissApsCall* call) {
  return guarded(call, [&] {
    const nlohmann::json& values = required(report, "report")->values;
    const nlohmann::json::json_pointer path(
        "/" + absl::StrReplaceAll(required(name, "name"), {{".", "/"}, {"~", "~0"}}));
    if (!values.contains(path) || !(values[path].is_number() || values[path].is_boolean()))
      fail("the report has no number \"%s\": see faiss_aps_report_json for what it has", name);
    const nlohmann::json& found = values[path];
    *required(value, "value") =
        found.is_boolean() ? static_cast<double>(found.get<bool>()) : found.get<double>();
  });
}

const char* faiss_aps_report_json(const FaissApsReport* report) {
  return report != nullptr ? report->text.c_str() : nullptr;
}

void faiss_aps_report_free(FaissApsReport* report) { delete report; }

}  // extern "C"
}  // namespace capi
}  // namespace faiss_aps
