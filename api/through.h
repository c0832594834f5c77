// Calls that FAISS's wrappers lack, get wrong or leave unchecked, for the C API and Python. Each
// works on any index, stock or ours, or throws.
#pragma once

#include "faiss_aps/adaptive.h"

namespace faiss_aps::through {

/// `settings` may be null, and an `nprobe` or `max_codes` of 0 in it is unset. Threads may share
/// it. `vectors` receives what is found, unless it is null.
void search(const faiss::Index& index, idx_t n, const float* x, idx_t k, float* distances,
            idx_t* labels, float* vectors, const SearchParametersAPS* settings);
void range_search(const faiss::Index& index, idx_t n, const float* x, float radius,
                  faiss::RangeSearchResult& result, const SearchParametersAPS* settings);

/// Adds each id, or replaces its vector. It gives the index a direct map.
void upsert(faiss::Index& index, idx_t n, const float* x, const idx_t* ids);

/// Replaces the vectors of ids that are present.
void update(faiss::Index& index, idx_t n, const float* x, const idx_t* ids);

size_t remove(faiss::Index& index, const faiss::IDSelector& selector);

void reconstruct(const faiss::Index& index, idx_t id, float* vector);
void reconstruct_n(const faiss::Index& index, idx_t first, idx_t n, float* vectors);

}  // namespace faiss_aps::through
