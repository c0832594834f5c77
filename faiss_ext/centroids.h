// The centres that queries and new vectors are routed by.
#pragma once

#include <faiss/IndexFlat.h>

#include <cstddef>
#include <optional>
#include <vector>

#include "faiss_ext/scan/router.h"

namespace faiss_aps {

/// Writes x at unit length, or zeros, to `out`. Returns the length of x.
float normalise(const float* x, size_t d, float* out);

/// For inner product the centres are directions, of unit length.
class Centroids {
 public:
  /// Shares the memory of a flat quantizer where it can; see describes().
  Centroids(const faiss::Index& quantizer, faiss::MetricType metric);
  Centroids(const Centroids&) = delete;
  Centroids& operator=(const Centroids&) = delete;
  ~Centroids() = default;

  size_t size() const { return count_; }
  size_t d() const { return d_; }
  bool by_direction() const { return by_direction_; }
  const float* operator[](size_t list) const { return rows_ + list * d_; }

  /// The quantizer's centroid, from which residual codes are measured.
  const float* anchor(size_t list) const { return anchors_ + list * d_; }

  const scan::Router& router() const { return *router_; }

  /// A cheap test that the quantizer has not been swapped, moved or trained again.
  bool describes(const faiss::Index& quantizer) const;

  /// The quantizer, if its own search is faster than ours for the first few lists.
  const faiss::Index* shortcut() const;

  /// Whether assign() gives what the quantizer would, and sooner.
  bool can_assign() const;

  /// The nearest centre of each vector. `scores`, if given, gets what the quantizer would report.
  void assign(size_t n, const float* x, faiss::idx_t* lists, float* scores = nullptr) const;

  size_t bytes() const {
    return sizeof(float) * (anchor_copy_.size() + own_rows_.size()) + router_->bytes();
  }

 private:
  const faiss::Index* quantizer_;
  const faiss::IndexFlat* flat_;
  size_t count_;
  size_t d_;
  bool by_direction_;
  std::vector<float> anchor_copy_;
  std::vector<float> own_rows_;  // if the centres are not the anchors
  const float* rows_ = nullptr;
  const float* anchors_ = nullptr;
  float first_value_ = 0;
  std::optional<scan::Router> router_;
};

}  // namespace faiss_aps
