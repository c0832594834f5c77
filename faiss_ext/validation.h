// Checks on what users pass in.
#pragma once

#include <faiss/Index.h>
#include <faiss/IndexIVF.h>

#include <cstddef>
#include <cstdint>

#include "faiss_aps/maintenance.h"
#include "faiss_ext/probe/outcomes.h"

namespace faiss_aps {

/// Whether a vector is finite, and short enough that no distance to it overflows.
bool is_usable(const float* x, size_t d);

/// Throws, naming the first row that is not usable. `action` is "add", "train on" and so on.
void check_vectors(faiss::idx_t n, const float* x, size_t d, const char* action);

/// Scales each row to length 1, however long or short. A row of zeros stays so.
void normalise(size_t n, float* x, size_t d);

/// Throws for a row that the index's codes may be unable to hold, however they are trained.
void check_before_training(const faiss::IndexIVF& ivf, faiss::idx_t n, const float* x);

/// id + shift. Throws if that overflows.
faiss::idx_t shifted_id(faiss::idx_t id, faiss::idx_t shift);

void check_options(const ProbeOptions& options);
void check_options(const MaintenanceOptions& options);
void check_goal(probe::Goal goal);

/// These throw for what we do not support. Call them before anything of that size is allocated.
void check_space(int64_t d, faiss::MetricType metric);
void check_list_count(size_t nlist);
void check_links(size_t count, bool lossy);
void check_code_bits(size_t bits);
inline void check_space(const faiss::Index& index) { check_space(index.d, index.metric_type); }

/// Throws if the FAISS that is loaded is not the one whose headers we were compiled with. Call it
/// before FAISS makes or touches an object of ours.
void check_faiss_version();

}  // namespace faiss_aps
