#pragma once

#include <faiss/IndexIVF.h>

namespace faiss_aps {

/// IndexIVF::train, after checking the input. With `quickly`, FAISS's k-means assigns points with
/// our 8-bit router, and its early rounds take only a part of the sample.
void train_ivf(faiss::IndexIVF& ivf, faiss::idx_t n, const float* x, bool quickly);

/// A short k-means, for maintenance. For inner product the centres have unit length. n > count.
std::vector<float> cluster(size_t n, const float* x, int d, faiss::MetricType metric, size_t count);

}  // namespace faiss_aps
