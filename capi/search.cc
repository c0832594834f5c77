#include <faiss/impl/AuxIndexStructures.h>

#include <cmath>
#include <vector>

#include "api/through.h"
#include "capi/call.h"
#include "capi/filter.h"
#include "capi/parameters.h"
#include "capi/threads.h"

namespace faiss_aps::capi {
namespace {

static_assert(FAISS_APS_QUERY_CAPPED == static_cast<int>(QueryStatus::capped) &&
              FAISS_APS_QUERY_INVALID == static_cast<int>(QueryStatus::invalid_query));

using Search = absl::FunctionRef<void(const faiss::Index&, const faiss::SearchParameters*)>;

FaissApsQueryStats for_host(const QueryStats& stats) {
  return {.lists = stats.lists,
          .vectors_read = stats.vectors_read,
          .reranked = stats.reranked,
          .estimated_recall = stats.estimated_recall,
          .audited_recall = stats.audited_recall.value_or(NAN),
          .d_eff = stats.d_eff,
          .status = static_cast<int32_t>(stats.status)};
}

// `parameters` is a copy, since other threads may be using the host's.
void search_with_ours(const faiss::Index& index, size_t n, Parameters parameters, Search search) {
  const std::span<FaissApsQueryStats> out = parameters.hosts_stats;
  std::vector<QueryStats> stats;
  if (out.data() != nullptr) {
    if (n > out.size()) fail("the statistics have room for %d queries, not %d", out.size(), n);
    stats.resize(n);
    parameters.stats = stats.data();
  }
  search(index, &parameters);
  std::ranges::transform(stats, out.begin(), for_host);
}

int run(const FaissApsIndex* handle, int64_t n, const float* x, const FaissApsParameters* given,
        FaissApsCall* call, Search search) {
  return guarded(call, [&] {
    const faiss::Index& index = unwrap(handle);
    check_rows(n, x, index.d, "x");
    const ThreadLimit limit(max_threads(index, n == 1));
    const auto* parameters = reinterpret_cast<const faiss::SearchParameters*>(given);
    with_filter(parameters != nullptr ? parameters->sel : nullptr, [&] {
      const auto* ours = dynamic_cast<const Parameters*>(parameters);
      ours != nullptr ? search_with_ours(index, n, *ours, search) : search(index, parameters);
    });
  });
}

}  // namespace

extern "C" {

int faiss_aps_search(const FaissApsIndex* index, int64_t n, const float* x, int64_t k,
                     float* distances, int64_t* labels, FaissApsCall* call) {
  return faiss_aps_search_with_params(index, n, x, k, nullptr, distances, labels, call);
}

int faiss_aps_search_with_params(const FaissApsIndex* index, int64_t n, const float* x, int64_t k,
                                 const FaissApsParameters* parameters, float* distances,
                                 int64_t* labels, FaissApsCall* call) {
  return run(index, n, x, parameters, call, [&](auto& source, auto* params) {
    if (k < 1) fail("k is %d, and must be at least 1", k);
    check_rows(n, distances, k, "distances");
    check_rows(n, labels, k, "labels");
    through::search(source, n, x, k, distances, labels, nullptr, params);
  });
}

int faiss_aps_range_result_new(FaissApsRangeResult** out, int64_t n, FaissApsCall* call) {
  return guarded(call, [&] {
    FaissApsRangeResult*& made = cleared(out);
    check_rows(n, static_cast<void*>(out), 1, "the result");
    made = reinterpret_cast<FaissApsRangeResult*>(new faiss::RangeSearchResult(n));
  });
}

int faiss_aps_range_search(const FaissApsIndex* index, int64_t n, const float* x, float radius,
                           FaissApsRangeResult* result, FaissApsCall* call) {
  return faiss_aps_range_search_with_params(index, n, x, radius, nullptr, result, call);
}

int faiss_aps_range_search_with_params(const FaissApsIndex* index, int64_t n, const float* x,
                                       float radius, const FaissApsParameters* parameters,
                                       FaissApsRangeResult* result, FaissApsCall* call) {
  return run(index, n, x, parameters, call, [&](auto& source, auto* params) {
    auto* out = reinterpret_cast<faiss::RangeSearchResult*>(required(result, "result"));
    if (out->nq != static_cast<size_t>(n))
      fail("the result has room for %d queries, not %d", out->nq, n);
    if (out->labels != nullptr) fail("the result is filled already: make one for each search");
    through::range_search(source, n, x, radius, *out, params);
  });
}

int faiss_aps_range_result_get(const FaissApsRangeResult* result, const size_t** lims,
                               const float** distances, const int64_t** labels,
                               FaissApsCall* call) {
  return guarded(call, [&] {
    const auto* found =
        reinterpret_cast<const faiss::RangeSearchResult*>(required(result, "result"));
    *required(lims, "lims") = found->lims;
    *required(distances, "distances") = found->distances;
    *required(labels, "labels") = found->labels;
  });
}

void faiss_aps_range_result_free(FaissApsRangeResult* result) {
  delete reinterpret_cast<faiss::RangeSearchResult*>(result);
}

int faiss_aps_reconstruct(const FaissApsIndex* index, int64_t id, float* vector,
                          FaissApsCall* call) {
  return guarded(call, [&] {
    const ThreadLimit limit(1);
    through::reconstruct(unwrap(index), id, required(vector, "vector"));
  });
}

}  // extern "C"
}  // namespace faiss_aps::capi
