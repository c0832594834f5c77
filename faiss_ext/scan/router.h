// Squared distances from a query to all centroids, in 8-bit integers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "faiss_ext/scan/aligned.h"

namespace faiss_aps::scan {

class Router {
 public:
  /// Centroids are stored in tiles of this many, four coordinates of each at a time.
  static constexpr size_t kTile = 64;
  /// This many queries share one pass over the centroids.
  static constexpr size_t kBatch = 4;

  /// What one thread needs to route.
  struct Scratch {
    std::vector<float> centred;
    std::vector<int8_t> levels;
    std::vector<int16_t> starts;
    std::vector<float> distances;
    std::vector<uint32_t> close;
  };

  /// `centroids` must outlive the router.
  Router(const float* centroids, size_t count, size_t d);

  /// Follows centroids that have moved in memory, or changed in number. New ones need update().
  /// Shrinking does not throw.
  void resize(const float* centroids, size_t count);
  void update(size_t centroid);

  /// The distance to each centroid. The least is exact, as are those too small for integers to
  /// resolve.
  std::span<float> distances(const float* query, Scratch& scratch) const;

  /// The nearest centroid of each of n vectors, confirmed in floats, and its distance.
  void assign(size_t n, const float* x, int64_t* nearest, float* distances, Scratch& scratch) const;

  /// Estimates the distances of n <= kBatch queries, into the scratch, and each query's standard
  /// error.
  void estimate(size_t n, const float* x, Scratch& scratch, float* errors) const;

  /// What distances() gives, for query i of that batch.
  std::span<float> refine(size_t i, const float* query, float error, Scratch& scratch) const;

  /// The estimates themselves, for query i of that batch.
  std::span<float> estimates(size_t i, Scratch& scratch) const {
    return {&scratch.distances[i * table_.padded], count_};
  }

  const std::vector<float>& mean() const { return mean_; }
  size_t bytes() const;

  struct Table {
    size_t quads = 0;   ///< coordinates / 4, rounded up
    size_t padded = 0;  ///< centroids, rounded up to whole tiles
    Aligned<uint8_t> levels;
    std::vector<float> steps;
    std::vector<float> squared_norms;
  };

 private:
  void make_room(Scratch& scratch) const;

  const float* centroids_;
  size_t count_;
  size_t d_;
  std::vector<float> mean_;
  std::vector<float> padded_mean_;
  Table table_;
  float largest_step_ = 0;
  float largest_norm_ = 0;
  Scratch own_scratch_;  // for update()
};

}  // namespace faiss_aps::scan
