// Checks on what users pass in.
#pragma once

#include <faiss/Index.h>

#include <cstddef>

#include "faiss_ext/probe/outcomes.h"

namespace faiss_aps {

/// Whether a vector is finite, and short enough that no distance to it overflows.
bool is_usable(const float* x, size_t d);

/// Throws, naming the first row that is not usable. `action` is "add", "train on" and so on.
void check_vectors(faiss::idx_t n, const float* x, size_t d, const char* action);

void check_goal(probe::Goal goal);

/// Throws for a dimension or a metric that we do not support.
void check_space(const faiss::Index& index);

}  // namespace faiss_aps
