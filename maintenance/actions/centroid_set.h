// Centroids that are only proposed so far.
#pragma once

#include <faiss/IndexFlat.h>

#include <span>
#include <vector>

#include "faiss_ext/store/centroids.h"

namespace faiss_aps::maintenance {

/// Centroids that belong to no index, to assign vectors to.
class CentroidSet {
 public:
  /// `like` gives the dimension and the metric. `rows` must not be empty.
  CentroidSet(const Centroids& like, std::span<const float> rows)
      : flat_(static_cast<faiss::idx_t>(like.d()),
              like.by_direction() ? faiss::METRIC_INNER_PRODUCT : faiss::METRIC_L2),
        centroids_(filled(flat_, rows), flat_.metric_type) {}

  const Centroids& centroids() const { return centroids_; }

  std::vector<faiss::idx_t> assign(std::span<const float> x) const {
    std::vector<faiss::idx_t> nearest(x.size() / flat_.d);
    centroids_.assign(nearest.size(), x.data(), nearest.data());
    return nearest;
  }

 private:
  static const faiss::IndexFlat& filled(faiss::IndexFlat& flat, std::span<const float> rows) {
    flat.add(static_cast<faiss::idx_t>(rows.size() / flat.d), rows.data());
    return flat;
  }

  faiss::IndexFlat flat_;
  Centroids centroids_;
};

}  // namespace faiss_aps::maintenance
