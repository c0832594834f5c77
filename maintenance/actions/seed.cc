// Vectors from a new region would scatter over many old lists, and no local action gathers them
// well afterwards. So a large batch of them gets lists of its own before it is added.
#include <algorithm>
#include <cmath>

#include "faiss_ext/index/training.h"
#include "faiss_ext/sampling.h"
#include "maintenance/actions/actions.h"
#include "maintenance/actions/centroid_set.h"

namespace faiss_aps::maintenance {
namespace {

constexpr size_t kSamplePerList = 32;
constexpr size_t kQuickCheckSample = 256;
constexpr double kMinListSize = 128;
// A batch is from a new region if it is this much farther from the centroids than their own
// vectors.
constexpr double kFarther = 1.2;
// A new centroid is kept if it brings the vectors that it wins this much nearer.
constexpr double kNearer = 0.8;

std::vector<float> sample_points(const Centroids& like, size_t n, const float* x, size_t count) {
  const size_t d = like.d();
  std::vector<float> points;
  for (const size_t row : draw_distinct(n, count)) {
    points.insert(points.end(), x + row * d, x + (row + 1) * d);
    if (like.by_direction()) normalise(x + row * d, d, &points[points.size() - d]);
  }
  return points;
}

// The nearest list to each of some points.
struct Nearest {
  std::vector<faiss::idx_t> lists;
  std::vector<float> distances2;

  Nearest(const Centroids& centroids, std::span<const float> points)
      : lists(points.size() / centroids.d()), distances2(lists.size()) {
    scan::Router::Scratch scratch;
    centroids.router().assign(lists.size(), points.data(), lists.data(), distances2.data(),
                              scratch);
  }
};

}  // namespace

std::vector<float> seed_centroids(const ListStore& store, size_t n, const float* x) {
  const Centroids& centroids = store.centroids();
  const ListShapes& shapes = store.shapes();
  if (shapes.vectors() == 0) return {};
  const double list_size = std::max(
      kMinListSize, static_cast<double>(shapes.vectors()) / static_cast<double>(shapes.occupied()));
  const auto count = static_cast<size_t>(static_cast<double>(n) / list_size);
  if (count < 2) return {};

  const Nearest probed(centroids, sample_points(centroids, n, x, kQuickCheckSample));
  double excess = 0;
  for (size_t i = 0; i < probed.lists.size(); ++i) {
    // An empty list has a trained centroid, and is waiting for such vectors.
    if (shapes.size(probed.lists[i]) > 0)
      excess += probed.distances2[i] - kFarther * shapes.cell(probed.lists[i], 0, 0).radius2;
  }
  if (excess <= 0) return {};

  const size_t d = centroids.d();
  const std::vector<float> points = sample_points(centroids, n, x, 2 * count * kSamplePerList);
  const CentroidSet fresh(centroids, cluster(points.size() / d, points.data(), static_cast<int>(d),
                                             store.ivf().metric_type, count));
  const Nearest before(centroids, points);
  const Nearest after(fresh.centroids(), points);
  std::vector<size_t> won(count);
  std::vector<double> gain(count);
  for (size_t i = 0; i < after.lists.size(); ++i) {
    if (after.distances2[i] >= before.distances2[i]) continue;
    ++won[after.lists[i]];
    gain[after.lists[i]] += kNearer * before.distances2[i] - after.distances2[i];
  }
  std::vector<float> routing_centroids;
  for (size_t c = 0; c < count; ++c) {
    if (2 * won[c] >= kSamplePerList && gain[c] > 0)
      routing_centroids.insert(routing_centroids.end(), fresh.centroids()[c],
                               fresh.centroids()[c] + d);
  }
  return routing_centroids;
}

}  // namespace faiss_aps::maintenance
