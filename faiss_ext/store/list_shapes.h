// The size and spread of each list, from which a query's cells are made.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "faiss_aps/geometry.h"
#include "faiss_ext/store/centroids.h"

namespace faiss_aps {

class ListShapes {
 public:
  explicit ListShapes(const Centroids& centroids);

  /// Counts a vector in (sign 1) or out (-1). Different lists may be changed concurrently.
  void count(size_t list, const float* x, double sign);
  void clear(size_t list) { sums_[list] = {}; }

  /// Makes the changes to a list visible. Not concurrently.
  void publish(size_t list);

  /// These follow FAISS's numbering, as the centroids do. A list that is replaced must be empty.
  void add_lists();
  void replace_by_last(size_t list);

  /// How many vectors have entered or left a list.
  size_t turnover(size_t list) const { return sums_[list].turnover; }

  size_t vectors() const { return vectors_; }
  size_t occupied() const { return occupied_; }
  size_t size(size_t list) const { return outlines_[list].size; }

  /// The mean square of what is left of a vector beside its centroid.
  float mean_residual2() const {
    return static_cast<float>(std::max(0.0, residual2_) /
                              static_cast<double>(std::max<size_t>(vectors_, 1)));
  }

  /// No stored vector is longer. For inner product only.
  float longest() const;

  /// Writes the order in which a query visits lists, given its distances: infinity for an empty
  /// one.
  void routing_priorities(std::span<const float> distances, float* priorities) const;

  /// `length` is the query's, for inner product.
  Cell cell(size_t list, float distance2, float length) const;

  size_t bytes() const;

 private:
  struct Sums {
    double count = 0;
    double distance2 = 0;  // to the centroid; between directions for inner product
    double along = 0;      // <x, c>
    double along2 = 0;
    double length2 = 0;
    float longest2 = 0;
    size_t turnover = 0;
  };

  struct Outline {
    uint32_t size = 0;
    float radius2 = 0;
    float centroid_norm = 0;
    float along = 0;
    float along_variance = 0;
    float across2 = 0;  // the mean square of what is left beside <x, c> c
  };

  const Centroids& centroids_;
  std::vector<Sums> sums_;
  std::vector<Outline> outlines_;
  std::vector<float> slopes_;  // a routing priority is slope * distance + intercept
  std::vector<float> intercepts_;
  size_t vectors_ = 0;
  size_t occupied_ = 0;
  double residual2_ = 0;
};

}  // namespace faiss_aps
