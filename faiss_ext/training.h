#pragma once

#include <faiss/IndexIVF.h>

namespace faiss_aps {

/// IndexIVF::train, after checking the input. With `quickly`, FAISS's k-means assigns points with
/// our 8-bit router.
void train_ivf(faiss::IndexIVF& ivf, faiss::idx_t n, const float* x, bool quickly);

/// A flat index for faiss::Clustering, whose search for one neighbour uses the 8-bit router.
std::unique_ptr<faiss::Index> make_assigner(int d, faiss::MetricType metric);

}  // namespace faiss_aps
