#include "faiss_ext/training.h"

#include <absl/cleanup/cleanup.h>
#include <faiss/IndexIVFPQ.h>

#include "faiss_ext/centroids.h"
#include "faiss_ext/error.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

struct Assigner : faiss::IndexFlat {
  using IndexFlat::IndexFlat;

  void search(faiss::idx_t n, const float* x, faiss::idx_t k, float* distances,
              faiss::idx_t* labels, const faiss::SearchParameters* params) const override {
    const Centroids centroids(*this, metric_type);
    if (k == 1 && centroids.can_assign()) {
      centroids.assign(n, x, labels, distances);
    } else {
      IndexFlat::search(n, x, k, distances, labels, params);
    }
  }
};

// Refuses before anything is trained, so that a retry starts from the same index.
void check_count(const faiss::IndexIVF& ivf, size_t n) {
  const bool has_centroids =
      ivf.quantizer->is_trained && static_cast<size_t>(ivf.quantizer->ntotal) == ivf.nlist;
  const size_t for_lists = has_centroids || ivf.quantizer_trains_alone == 1 ? 0 : ivf.nlist;
  const auto* with_pq = dynamic_cast<const faiss::IndexIVFPQ*>(&ivf);
  const size_t for_codes = with_pq != nullptr ? with_pq->pq.ksub : 0;
  const size_t needed = std::max(for_lists, for_codes);
  if (n >= needed) return;
  fail(
      "training the %s needs at least %d vectors, and got %d. Nothing was changed: train again "
      "with "
      "more (%d are better)",
      needed == for_lists ? "coarse quantizer" : "product quantizer", needed, n,
      needed * ivf.cp.min_points_per_centroid);
}

}  // namespace

std::vector<float> cluster(size_t n, const float* x, int d, faiss::MetricType metric,
                           size_t count) {
  constexpr int kRounds = 5;
  faiss::Clustering clustering(d, static_cast<int>(count));
  clustering.niter = kRounds;
  clustering.min_points_per_centroid = 1;
  clustering.spherical = metric == faiss::METRIC_INNER_PRODUCT;
  Assigner assigner(d, metric);
  clustering.train(static_cast<faiss::idx_t>(n), x, assigner);
  return clustering.centroids;
}

void train_ivf(faiss::IndexIVF& ivf, faiss::idx_t n, const float* x, bool quickly) {
  check_vectors(n, x, ivf.d, "train on");
  check_count(ivf, n);
  // FAISS clusters with the quantizer itself, or by L2 for one that it fills afterwards (mode 2).
  const bool by_l2 = ivf.quantizer_trains_alone == 2;
  const bool flat = dynamic_cast<const faiss::IndexFlat*>(ivf.quantizer) != nullptr;
  Assigner assigner(ivf.d, by_l2 ? faiss::METRIC_L2 : ivf.quantizer->metric_type);
  const absl::Cleanup restore = [&ivf, own = ivf.clustering_index] { ivf.clustering_index = own; };
  if (quickly && ivf.clustering_index == nullptr && (by_l2 || flat))
    ivf.clustering_index = &assigner;
  ivf.IndexIVF::train(n, x);
}

}  // namespace faiss_aps
