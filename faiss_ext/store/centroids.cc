#include "faiss_ext/store/centroids.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "faiss_aps/cancel.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/scan/distance.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

bool all_unit(const float* rows, size_t count, size_t d) {
  constexpr float kRounding = 1e-5F;
  for (size_t i = 0; i < count; ++i, rows += d) {
    if (std::abs(scan::dot(rows, rows, d) - 1) > kRounding) return false;
  }
  return true;
}

}  // namespace

float normalise(const float* x, size_t d, float* out) {
  const float length = std::sqrt(scan::dot(x, x, d));
  const float scale = length > 0 ? 1 / length : 0;
  for (size_t j = 0; j < d; ++j) out[j] = scale * x[j];
  return length;
}

Centroids::Centroids(const faiss::Index& quantizer, faiss::MetricType metric,
                     const std::vector<float>* routing_centroids)
    : routing_centroids_(routing_centroids),
      d_(quantizer.d),
      by_direction_(metric == faiss::METRIC_INNER_PRODUCT) {
  point_at(quantizer);
  check_vectors(quantizer.ntotal, rows_, d_, "route by the centroid in");
  router_.emplace(rows_, count_, d_);
}

void Centroids::point_at(const faiss::Index& quantizer) {
  const auto* flat = dynamic_cast<const faiss::IndexFlat*>(&quantizer);
  std::vector<float> copy(flat == nullptr ? quantizer.ntotal * d_ : 0);
  for (size_t list = 0; list * d_ < copy.size(); ++list)
    quantizer.reconstruct(static_cast<faiss::idx_t>(list), &copy[list * d_]);
  encoding_copy_ = std::move(copy);
  quantizer_ = &quantizer;
  flat_ = flat;
  count_ = quantizer.ntotal;
  rows_ = encoding_rows_ = flat_ != nullptr ? flat_->get_xb() : encoding_copy_.data();
  if (has_routing_centroids()) {
    rows_ = routing_centroids_->data();
    directions_ = std::vector<float>();
  } else if (by_direction_ && !all_unit(encoding_rows_, count_, d_)) {
    directions_.resize(count_ * d_);
    for (size_t list = 0; list < count_; ++list)
      normalise(encoding_centroid(list), d_, &directions_[list * d_]);
    rows_ = directions_.data();
  }
  if (router_) router_->resize(rows_, count_);
}

void Centroids::add_lists() {
  const size_t before = count_;
  point_at(*quantizer_);
  // The router rounds about its centroids' mean, which wanders as they are replaced.
  added_ += count_ - before;
  if (2 * added_ > count_) {
    router_ = scan::Router(rows_, count_, d_);
    added_ = 0;
  } else {
    for (size_t list = before; list < count_; ++list) router_->update(list);
  }
}

void Centroids::update(size_t list) {
  point_at(*quantizer_);
  if (list < count_) router_->update(list);
}

const faiss::Index* Centroids::shortcut() const {
  // Below this many bytes, reading all 8-bit centroids takes less than a walk through a graph.
  constexpr size_t kQuickToRead = size_t{4} << 20;
  return flat_ == nullptr && count_ * d_ > kQuickToRead ? quantizer_ : nullptr;
}

bool Centroids::can_assign() const {
  const auto metric = by_direction_ ? faiss::METRIC_INNER_PRODUCT : faiss::METRIC_L2;
  return flat_ != nullptr && directions_.empty() && quantizer_->metric_type == metric;
}

void Centroids::assign(size_t n, const float* x, faiss::idx_t* lists, float* scores) const {
  constexpr size_t kPiece = 256;
  parallel_pieces(n, kPiece, [&](size_t first, size_t end) {
    CancelScope::check();
    const size_t count = end - first;
    std::vector<float> directions(by_direction_ ? count * d_ : 0);
    std::array<float, kPiece> lengths{};
    for (size_t i = 0; by_direction_ && i < count; ++i) {
      lengths[i] = normalise(x + (first + i) * d_, d_, &directions[i * d_]);
    }
    std::array<float, kPiece> distances{};
    scan::Router::Scratch scratch;
    router_->assign(count, by_direction_ ? directions.data() : x + first * d_, lists + first,
                    distances.data(), scratch);
    for (size_t i = 0; scores != nullptr && i < count; ++i) {
      scores[first + i] = by_direction_ ? lengths[i] * (1 - distances[i] / 2) : distances[i];
    }
  });
}

}  // namespace faiss_aps
