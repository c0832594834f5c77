#include "faiss_ext/probe/yield.h"

#include <algorithm>
#include <bit>
#include <boost/math/statistics/bivariate_statistics.hpp>
#include <boost/math/statistics/univariate_statistics.hpp>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>
#include <utility>

namespace faiss_aps::probe {
namespace {

constexpr size_t kMinWindow = 32;
constexpr size_t kWindowPerScanned = 8;

constexpr float kMinExcess = 0.02F;
constexpr float kMaxExcess = 20;

// The cost of a list is its size and this. It keeps tiny lists from looking free.
constexpr float kOverhead = 24;

// The natural logarithm to within 0.006, which is all that a feature needs. Finite at zero.
float rough_log(float x) {
  constexpr float kBow = 0.3466F;  // log2(1 + m) is close to m + kBow * m * (1 - m)
  constexpr float kPerUnit = 1.0F / (1 << 23);
  const auto bits = std::bit_cast<int32_t>(x) & 0x7FFFFFFF;
  const float m = static_cast<float>(bits & 0x7FFFFF) * kPerUnit;
  return std::numbers::ln2_v<float> *
         (static_cast<float>((bits >> 23) - 127) + m + kBow * m * (1 - m));
}

// std::clamp returns a reference, which keeps a loop from being vectorised.
float within(float x, float least, float most) {
  x = x < least ? least : x;
  return x > most ? most : x;
}

}  // namespace

void Ranker::begin(const Caps& caps, const Weights& weights) {
  caps_ = &caps;
  weights_ = weights;
  filled_ = 0;
  scores_.clear();
}

// In the order of ListFeature.
inline std::array<float, kListFeatures> Ranker::list_features(size_t rank) const {
  const float t = offsets_[rank];
  const float log_rank = columns_.log_rank[rank];
  const float log_radius = columns_.log_radius[rank];
  return {1,
          t,
          log_rank,
          t * t,
          t * log_rank,
          columns_.log_cap[rank],
          columns_.log_size[rank],
          log_radius,
          log_rank * log_rank,
          log_radius * log_rank,
          columns_.log_excess[rank]};
}

Features Ranker::features(size_t rank) const {
  Features all{};
  std::ranges::copy(list_features(rank), all.begin());
  for (size_t i = 0; i < kCrossed * kSearchFeatures; ++i) {
    all[kListFeatures + i] = all[i % kCrossed] * search_[i / kCrossed];
  }
  return all;
}

// Fills the columns that do not change, for the cells that are new.
void Ranker::fill_columns(std::span<const Cell> cells, const Setup& setup) {
  auto& [log_rank, log_size, log_radius, log_excess, log_cost, log_cap] = columns_;
  const size_t end = cells.size();
  while (log_rank.size() < end) log_rank.push_back(rough_log(static_cast<float>(log_rank.size())));
  for (auto* column : {&log_size, &log_radius, &log_excess, &log_cost, &log_cap})
    column->resize(log_rank.size());
  const size_t first = std::exchange(filled_, end);
  for (size_t rank = first; rank < end; ++rank) {
    log_size[rank] = cells[rank].size;
    log_radius[rank] = cells[rank].radius2;
    log_excess[rank] = cells[rank].distance2;
  }
  const float first_radius = rough_log(cells[0].radius2);
  const float mean_size = rough_log(setup.mean_size);
  const float mean_cost = rough_log(setup.mean_size + kOverhead);
  const float per_first_distance = 1 / (cells[0].distance2 + std::numeric_limits<float>::min());
  for (size_t rank = first; rank < end; ++rank) {
    constexpr float kWidestRatio = 3;  // A list of one vector has no radius.
    log_cost[rank] = rough_log(log_size[rank] + kOverhead) - mean_cost;
    log_size[rank] = rough_log(log_size[rank]) - mean_size;
    log_radius[rank] =
        within(rough_log(log_radius[rank]) - first_radius, -kWidestRatio, kWidestRatio);
    log_excess[rank] =
        rough_log(kMinExcess + within(log_excess[rank] * per_first_distance - 1, 0, kMaxExcess));
  }
}

void Ranker::score(Scanner& scanner, const Results& results, const Frontier& frontier) {
  const Setup& setup = scanner.setup();
  const auto cells = scanner.nearest(std::max(kMinWindow, kWindowPerScanned * frontier.lists));
  fill_columns(cells, setup);
  offsets_.resize(cells.size());
  ball_ = ball_of(results, setup);
  caps_->geometry().offsets(ball_, cells, offsets_);
  for (float& t : offsets_) t = clamp_offset(t);
  const float dimension = caps_->dimension(results, setup.origin);
  std::ranges::transform(offsets_, columns_.log_cap.begin(), caps_->log_shares(dimension));

  float replaced = 0.5F;
  for (const Neighbour& held : results.held()) {
    replaced += static_cast<float>(frontier.stage(held.rank) == frontier.stages);
  }
  constexpr float kUsualDimension = 16;
  // In the order of SearchFeature.
  search_ = {offsets_[0], rough_log(dimension / kUsualDimension),
             rough_log(static_cast<float>(frontier.lists)),
             rough_log(replaced / static_cast<float>(results.held().size()))};

  // The search's features are the same for all lists, so they fold into the weights.
  std::array<float, kListFeatures> weights{};
  std::copy_n(weights_.begin(), kListFeatures, weights.begin());
  for (size_t i = 0; i < kCrossed * kSearchFeatures; ++i) {
    weights[i % kCrossed] += weights_[kListFeatures + i] * search_[i / kCrossed];
  }
  scores_.resize(cells.size());
  for (size_t rank = 1; rank < cells.size(); ++rank) {
    const auto own = list_features(rank);
    float score = -columns_.log_cost[rank];
    for (size_t i = 0; i < kListFeatures; ++i) score += weights[i] * own[i];
    scores_[rank] = score;
  }
}

bool Ranker::choose(float threshold, const Frontier& frontier, Stage& stage) const {
  for (size_t rank = 1; rank < scores_.size(); ++rank) {
    if (scores_[rank] >= threshold && !frontier.has(rank)) stage.push_back(rank);
  }
  const size_t wanted = frontier.next_stage_size();
  if (stage.size() < wanted) return false;
  const auto better = [this](uint32_t a, uint32_t b) {
    return scores_[a] > scores_[b] || (scores_[a] == scores_[b] && a < b);
  };
  const auto end = stage.begin() + static_cast<ptrdiff_t>(wanted);
  std::nth_element(stage.begin(), end - 1, stage.end(), better);
  stage.resize(wanted);
  return true;
}

float Ranker::threshold_admitting(size_t count, const Frontier& frontier) const {
  std::vector<float> left;
  for (size_t rank = 1; rank < scores_.size(); ++rank) {
    if (!frontier.has(rank)) left.push_back(scores_[rank]);
  }
  if (left.size() <= count) return -kInfinity;
  const auto first_out = left.begin() + static_cast<ptrdiff_t>(count);
  std::ranges::nth_element(left, first_out, std::greater());
  return std::nextafter(*first_out, kInfinity);
}

Footprint Ranker::footprint(const Frontier& frontier) const {
  constexpr float kFlattest = -1;
  // The line is fitted near the threshold: on the scanned lists, and three times as many more.
  const size_t near = std::min(scores_.size(), 4 * frontier.lists + 4);
  float slope = kFlattest;
  if (near > 2) {
    const auto t = std::span(offsets_).subspan(1, near - 1);
    const auto score = std::span(scores_).subspan(1, near - 1);
    slope = std::fmin(
        boost::math::statistics::covariance(t, score) / boost::math::statistics::variance(t),
        kFlattest);
  }
  // The threshold lets as many lists through as were scanned.
  std::vector<float> sorted = offsets_;
  sorted.resize(std::max(sorted.size(), frontier.lists + 1), kMaxOffset);
  const auto first_out = sorted.begin() + static_cast<ptrdiff_t>(frontier.lists);
  std::ranges::nth_element(sorted, first_out);
  return {ball_, std::isfinite(slope) ? slope : kFlattest,
          (*first_out + *std::max_element(sorted.begin(), first_out)) / 2,
          scores_.size() >= 2 * frontier.lists + 8};
}

float Ranker::yield(size_t rank) const {
  return 1 / (1 + std::exp(-scores_[rank] - columns_.log_cost[rank]));
}

float Ranker::remaining(const Frontier& frontier, size_t all_lists, float threshold) const {
  // Yields fall about as 1 / rank^2, so the lists beyond the window hold what its far half does.
  const size_t far_half = scores_.size() < all_lists ? scores_.size() / 2 : scores_.size();
  float sum = 0;
  for (size_t rank = 1; rank < scores_.size(); ++rank) {
    if (frontier.has(rank) || scores_[rank] >= threshold) continue;
    sum += rank < far_half ? yield(rank) : 2 * yield(rank);
  }
  return sum;
}

}  // namespace faiss_aps::probe
