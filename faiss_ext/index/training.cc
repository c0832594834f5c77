#include "faiss_ext/index/training.h"

#include <absl/cleanup/cleanup.h>
#include <faiss/IndexIVFPQ.h>
#include <faiss/IndexScalarQuantizer.h>
#include <faiss/utils/random.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "faiss_ext/error.h"
#include "faiss_ext/scan/distance.h"
#include "faiss_ext/store/centroids.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

constexpr size_t kMinPerCentroid = 32;  // in a round of k-means
constexpr int kMinRounds = 5;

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
      "with more (%d are better)",
      needed == for_lists ? "coarse quantizer" : "product quantizer", needed, n,
      needed * ivf.cp.min_points_per_centroid);
}

// k-means needs many rounds to settle, but only the last need all of the sample. With two more
// rounds than FAISS's, most of them on changing parts of it, the lists are as good for a third of
// the work.
std::vector<float> cluster_progressively(const faiss::IndexIVF& ivf, size_t n, const float* x,
                                         Assigner& assigner) {
  constexpr std::array<size_t, 5> kPartsFromLast{1, 2, 4, 4, 8};
  const size_t d = ivf.d;
  std::vector<int> order(n);
  faiss::rand_perm(order.data(), n, ivf.cp.seed);
  order.resize(std::min<size_t>(n, ivf.nlist * ivf.cp.max_points_per_centroid));
  std::vector<float> sample;
  sample.reserve(order.size() * d);
  for (const size_t row : order) sample.insert(sample.end(), x + row * d, x + (row + 1) * d);

  faiss::Clustering round(ivf.d, static_cast<int>(ivf.nlist), ivf.cp);
  round.niter = round.min_points_per_centroid = 1;
  round.check_input_data_for_NaNs = false;
  for (size_t left = ivf.cp.niter + 2; left-- > 0;) {
    const size_t parts = std::min(kPartsFromLast[std::min(left, kPartsFromLast.size() - 1)],
                                  order.size() / (kMinPerCentroid * ivf.nlist));
    const size_t rows = order.size() / parts;
    round.train(static_cast<faiss::idx_t>(rows), &sample[left % parts * rows * d], assigner);
  }
  return round.centroids;
}

// Whether there is enough to part, and the user asks for nothing that needs one run of k-means.
bool can_progress(const faiss::IndexIVF& ivf, size_t n) {
  const faiss::ClusteringParameters& cp = ivf.cp;
  const size_t per_centroid = std::min<size_t>(n / ivf.nlist, cp.max_points_per_centroid);
  return per_centroid >= 2 * kMinPerCentroid && n <= std::numeric_limits<int>::max() &&
         cp.niter >= kMinRounds && cp.nredo == 1 && cp.seed >= 0 && !cp.frozen_centroids &&
         !cp.verbose && ivf.quantizer->is_trained && ivf.quantizer->ntotal == 0;
}

// For inner product, centroids have length 1 whatever the data's. A vector shorter than half of
// that has a residual longer than itself, so SQ and PQ codes would hold little but the centroid.
bool residuals_drown(const faiss::IndexIVF& ivf, size_t n, const float* x) {
  if (ivf.metric_type != faiss::METRIC_INNER_PRODUCT || !ivf.cp.spherical) return false;
  if (dynamic_cast<const faiss::IndexIVFScalarQuantizer*>(&ivf) == nullptr &&
      dynamic_cast<const faiss::IndexIVFPQ*>(&ivf) == nullptr)
    return false;
  double lengths = 0;
  for (size_t row = 0; row < n; ++row, x += ivf.d) lengths += std::sqrt(scan::dot(x, x, ivf.d));
  return 2 * lengths < static_cast<double>(n);
}

}  // namespace

std::vector<float> cluster(size_t n, const float* x, int d, faiss::MetricType metric,
                           size_t count) {
  faiss::Clustering clustering(d, static_cast<int>(count));
  clustering.niter = kMinRounds;
  clustering.min_points_per_centroid = 1;
  clustering.check_input_data_for_NaNs = false;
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
  if (quickly && ivf.clustering_index == nullptr && (by_l2 || flat)) {
    ivf.clustering_index = &assigner;
    // FAISS keeps the centroids of a quantizer that is full.
    if (can_progress(ivf, n))
      ivf.quantizer->add(static_cast<faiss::idx_t>(ivf.nlist),
                         cluster_progressively(ivf, n, x, assigner).data());
  }
  if (quickly && residuals_drown(ivf, n, x)) ivf.by_residual = false;
  // Polysemous training takes minutes, and serves only FAISS's own Hamming filter.
  bool unused = false;
  auto* with_pq = dynamic_cast<faiss::IndexIVFPQ*>(&ivf);
  bool& polysemous = quickly && with_pq != nullptr && with_pq->polysemous_ht == 0
                         ? with_pq->do_polysemous_training
                         : unused;
  const absl::Cleanup put_back = [&, was = std::exchange(polysemous, false)] { polysemous = was; };
  ivf.IndexIVF::train(n, x);
}

}  // namespace faiss_aps
