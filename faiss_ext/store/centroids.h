// The centroids that queries and new vectors are routed by.
#pragma once

#include <faiss/IndexFlat.h>

#include <cstddef>
#include <optional>
#include <vector>

#include "faiss_ext/scan/router.h"

namespace faiss_aps {

/// Writes x at unit length, or zeros, to `out`. Returns the length of x.
float normalise(const float* x, size_t d, float* out);

/// For inner product the centroids are directions, of unit length.
class Centroids {
 public:
  /// Shares the memory of a flat quantizer where it can. While `routing_centroids` is
  /// given and not empty, it holds the centroids, and the quantizer only the encoding centroids.
  Centroids(const faiss::Index& quantizer, faiss::MetricType metric,
            const std::vector<float>* routing_centroids = nullptr);
  Centroids(const Centroids&) = delete;
  Centroids& operator=(const Centroids&) = delete;
  ~Centroids() = default;

  size_t size() const { return count_; }
  size_t d() const { return d_; }
  bool by_direction() const { return by_direction_; }
  const float* operator[](size_t list) const { return rows_ + list * d_; }

  /// The quantizer's centroid, from which residual codes are measured.
  const float* encoding_centroid(size_t list) const { return encoding_rows_ + list * d_; }

  const scan::Router& router() const { return *router_; }

  bool has_routing_centroids() const {
    return routing_centroids_ != nullptr && !routing_centroids_->empty();
  }

  /// Each of these follows an edit that has been made to the quantizer and the centroids.
  void point_at(const faiss::Index& quantizer);
  void add_lists();
  void update(size_t list);  ///< It has moved, or was the last and is gone.

  /// The quantizer, if its own search is faster than ours for the first few lists.
  const faiss::Index* shortcut() const;

  /// Whether assign() gives what the quantizer would, and sooner.
  bool can_assign() const;

  /// The nearest centroid of each vector. `scores`, if given, gets what the quantizer would report.
  void assign(size_t n, const float* x, faiss::idx_t* lists, float* scores = nullptr) const;

  size_t bytes() const {
    return sizeof(float) * (encoding_copy_.size() + directions_.size() +
                            (has_routing_centroids() ? routing_centroids_->capacity() : 0)) +
           router_->bytes();
  }

 private:
  const std::vector<float>* routing_centroids_;
  const faiss::Index* quantizer_ = nullptr;
  const faiss::IndexFlat* flat_ = nullptr;
  size_t count_ = 0;
  size_t added_ = 0;  // since the router was made

  size_t d_;
  bool by_direction_;
  std::vector<float> encoding_copy_;
  std::vector<float> directions_;  // of encoding centroids that are not of unit length
  const float* rows_ = nullptr;
  const float* encoding_rows_ = nullptr;
  std::optional<scan::Router> router_;
};

}  // namespace faiss_aps
