#include "faiss_ext/store/list_shapes.h"

#include <algorithm>
#include <cmath>

#include "faiss_ext/probe/results.h"
#include "faiss_ext/scan/distance.h"

namespace faiss_aps {

ListShapes::ListShapes(const Centroids& centroids) : centroids_(centroids) { add_lists(); }

void ListShapes::add_lists() {
  sums_.resize(centroids_.size());
  outlines_.resize(centroids_.size());
  slopes_.resize(centroids_.size(), 1);
  intercepts_.resize(centroids_.size(), probe::kInfinity);
}

void ListShapes::replace_by_last(size_t list) {
  const auto drop = [list](auto&... columns) {
    ((columns[list] = columns.back(), columns.pop_back()), ...);
  };
  drop(sums_, outlines_, slopes_, intercepts_);
}

void ListShapes::count(size_t list, const float* x, double sign) {
  const size_t d = centroids_.d();
  Sums& sums = sums_[list];
  sums.count += sign;
  ++sums.turnover;
  if (sums.count == 0) {
    sums = {.turnover = sums.turnover};
  } else if (!centroids_.by_direction()) {
    sums.distance2 += sign * scan::squared_distance(x, centroids_[list], d);
  } else {
    const double along = scan::dot(x, centroids_[list], d);
    const float length2 = scan::dot(x, x, d);
    sums.distance2 += sign * 2 * (1 - (length2 > 0 ? along / std::sqrt(length2) : 0));
    sums.along += sign * along;
    sums.along2 += sign * along * along;
    sums.length2 += sign * length2;
    sums.longest2 = std::max(sums.longest2, length2);
  }
}

void ListShapes::publish(size_t list) {
  Sums& sums = sums_[list];
  Outline& outline = outlines_[list];
  vectors_ += static_cast<size_t>(sums.count) - size(list);
  occupied_ += static_cast<size_t>(sums.count > 0) - static_cast<size_t>(outline.size > 0);
  const auto residual2 = [&] {
    return static_cast<double>(outline.size) *
           (centroids_.by_direction() ? outline.across2 : outline.radius2);
  };
  residual2_ -= residual2();
  const double per_vector = 1 / std::max(sums.count, 1.0);
  const auto mean = [&](double sum) { return static_cast<float>(std::max(0.0, sum * per_vector)); };
  const float* centroid = centroids_[list];
  outline = {.size = static_cast<uint32_t>(sums.count),
             .radius2 = mean(sums.distance2),
             .centroid_norm = std::sqrt(scan::dot(centroid, centroid, centroids_.d())),
             .along = static_cast<float>(sums.along * per_vector),
             .along_variance = mean(sums.along2 - sums.along * sums.along * per_vector),
             .across2 = mean(sums.length2 - sums.along2)};
  residual2_ += residual2();
  // For inner product, a list of long vectors comes earlier: the distance is -length * cosine.
  const float length = std::sqrt(mean(sums.length2));
  slopes_[list] = centroids_.by_direction() ? length / 2 : 1;
  intercepts_[list] = sums.count > 0 ? -length : probe::kInfinity;
}

float ListShapes::longest() const {
  return std::sqrt(std::ranges::max(sums_, {}, &Sums::longest2).longest2);
}

void ListShapes::routing_priorities(std::span<const float> distances, float* priorities) const {
  for (size_t list = 0; list < distances.size(); ++list) {
    priorities[list] = slopes_[list] * distances[list] + intercepts_[list];
  }
}

Cell ListShapes::cell(size_t list, float distance2, float length) const {
  const Outline& outline = outlines_[list];
  Cell cell{.list = static_cast<uint32_t>(list),
            .size = static_cast<float>(outline.size),
            .distance2 = std::max(distance2, 0.0F),
            .radius2 = outline.radius2,
            .centroid_norm = outline.centroid_norm};
  if (centroids_.by_direction()) {
    const float cosine = std::clamp(1 - distance2 / 2, -1.0F, 1.0F);
    cell.key_mean = -length * cosine * outline.along;
    cell.key_spread = length * std::sqrt(outline.across2 * (1 - cosine * cosine) +
                                         outline.along_variance * cosine * cosine);
  } else {
    cell.key_mean = cell.distance2 + outline.radius2;
    cell.key_spread = 2 * std::sqrt(cell.distance2) * std::sqrt(outline.radius2);
  }
  return cell;
}

size_t ListShapes::bytes() const {
  return sums_.size() * (sizeof(Sums) + sizeof(Outline) + 2 * sizeof(float));
}

}  // namespace faiss_aps
