// An index's const calls: reads their parameters, runs them, and answers in FAISS's form.
#pragma once

#include "faiss_ext/index/core.h"

namespace faiss_aps::searching {

/// `recons` may be null.
void search(Core& core, idx_t n, const float* x, idx_t k, float* distances, idx_t* labels,
            float* recons, const faiss::SearchParameters* params);
void range_search(Core& core, idx_t n, const float* x, float radius,
                  faiss::RangeSearchResult& result, const faiss::SearchParameters* params);

/// Makes an audit that a search has deferred, unless the index is now searched exactly.
void audit(Core& core, DeferredAudit audit);

/// Shows `observer` the searches of stored vectors, at the index's target.
void rehearse(Core& core, std::span<const Position> queries, SearchObserver& observer);

Statistics statistics(Core& core, std::optional<std::string_view> label);

}  // namespace faiss_aps::searching
