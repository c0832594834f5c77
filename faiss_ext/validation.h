// Checks on what users pass in.
#pragma once

#include <faiss/Index.h>

#include <cstddef>
#include <cstdint>

#include "faiss_ext/probe/outcomes.h"

namespace faiss_aps {

/// Whether a vector is finite, and short enough that no distance to it overflows.
bool is_usable(const float* x, size_t d);

/// Throws, naming the first row that is not usable. `action` is "add", "train on" and so on.
void check_vectors(faiss::idx_t n, const float* x, size_t d, const char* action);

void check_goal(probe::Goal goal);

/// These throw for what we do not support. Call them before anything of that size is allocated.
void check_space(int64_t d, faiss::MetricType metric);
void check_list_count(size_t nlist);
inline void check_space(const faiss::Index& index) { check_space(index.d, index.metric_type); }

/// Throws if the FAISS that is loaded is not the one whose headers we were compiled with. Call it
/// before FAISS makes or touches an object of ours.
void check_faiss_version();

}  // namespace faiss_aps
