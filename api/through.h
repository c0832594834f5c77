// Calls that FAISS's wrappers and stock indexes lack, get wrong or leave unchecked. Each works on
// any index, stock or ours, or throws.
#pragma once

#include <faiss/IndexRefine.h>

#include "faiss_aps/adaptive.h"

namespace faiss_aps::through {

/// `params` may be null, ours or FAISS's, and threads may share it. `vectors` receives what is
/// found, unless it is null.
void search(const faiss::Index& index, idx_t n, const float* x, idx_t k, float* distances,
            idx_t* labels, float* vectors, const faiss::SearchParameters* params);
void range_search(const faiss::Index& index, idx_t n, const float* x, float radius,
                  faiss::RangeSearchResult& result, const faiss::SearchParameters* params);

/// What those two pass to a refinement, which must then search as FAISS's does.
struct RefineParameters final : faiss::IndexRefineSearchParameters {};

/// Throws if a stock index cannot safely add or search these vectors. Ours check for themselves.
void check_stock_input(const faiss::Index& index, idx_t n, const float* x, const char* action);

/// `ids` may be null.
void add(faiss::Index& index, idx_t n, const float* x, const idx_t* ids);

/// Adds each id, or replaces its vector. It gives the index a direct map.
void upsert(faiss::Index& index, idx_t n, const float* x, const idx_t* ids);

/// Replaces the vectors of ids that are present.
void update(faiss::Index& index, idx_t n, const float* x, const idx_t* ids);

/// Throws if a removal or a merge would leave the index with wrong labels.
void check_ids_survive(const faiss::Index& index, const char* action);

size_t remove(faiss::Index& index, const faiss::IDSelector& selector);

void reconstruct(const faiss::Index& index, idx_t id, float* vector);
void reconstruct_n(const faiss::Index& index, idx_t first, idx_t n, float* vectors);

}  // namespace faiss_aps::through
