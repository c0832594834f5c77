// The best vectors that one query has found so far.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <tuple>
#include <vector>

#include "faiss_ext/position.h"

namespace faiss_aps::probe {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// The rank of a list that the query was not routed to.
inline constexpr uint32_t kUnrouted = UINT32_MAX;

/// A stored vector, as one query sees it.
struct Neighbour {
  float distance;  ///< smaller is better
  uint32_t rank;   ///< of its list, in routing order, or kUnrouted
  Position position;

  friend bool operator<(const Neighbour& a, const Neighbour& b) {
    return std::tie(a.distance, a.rank, a.position) < std::tie(b.distance, b.rank, b.position);
  }
};

/// What a query asks for: the best k, or every distance below `radius`.
struct Wanted {
  size_t k = 1;
  float radius = -kInfinity;

  bool is_range() const { return radius > -kInfinity; }
};

/// Holds what is wanted, and never fewer than kMinSize: the dimension is estimated from them.
class Results {
 public:
  static constexpr size_t kMinSize = 6;

  void reset(Wanted wanted) {
    wanted_ = wanted;
    capacity_ = std::max(wanted.k, kMinSize);
    heap_.clear();
  }

  const Wanted& wanted() const { return wanted_; }
  size_t capacity() const { return capacity_; }
  bool full() const { return heap_.size() >= capacity_; }

  /// In no order, until sort().
  std::span<const Neighbour> held() const { return heap_; }

  /// Only a distance below this can enter.
  float bound() const {
    return full() ? std::max(heap_.front().distance, wanted_.radius) : kInfinity;
  }

  /// The edge of the query's ball. Needs full().
  float edge() const {
    if (wanted_.k >= kMinSize || heap_.size() > kMinSize) return bound();
    std::array<float, kMinSize> distances{};
    std::ranges::transform(heap_, distances.begin(), &Neighbour::distance);
    std::ranges::sort(distances);
    return std::max(distances[wanted_.k - 1], wanted_.radius);
  }

  /// How many of those held are answers.
  size_t answers() const {
    if (!wanted_.is_range()) return std::min(wanted_.k, heap_.size());
    return std::ranges::count_if(heap_,
                                 [&](const Neighbour& n) { return n.distance < wanted_.radius; });
  }

  void push(Neighbour next) {
    if (!(next.distance < bound())) return;
    if (!full()) {
      heap_.push_back(next);
      std::ranges::push_heap(heap_, by_distance);
    } else if (heap_.front().distance < wanted_.radius) {
      heap_.push_back(next);  // All are answers from here on, so none will have to leave.
    } else {
      replace_worst(next);
    }
  }

  /// Returns the answers, best first. Nothing may be pushed afterwards.
  std::span<const Neighbour> sort();

 private:
  static constexpr auto by_distance = [](const Neighbour& a, const Neighbour& b) {
    return a.distance < b.distance;
  };

  // One sift, where std::pop_heap and std::push_heap take two.
  void replace_worst(Neighbour next) {
    size_t hole = 0;
    for (size_t child = 1; child < heap_.size(); child = 2 * hole + 1) {
      child += static_cast<size_t>(child + 1 < heap_.size() &&
                                   by_distance(heap_[child], heap_[child + 1]));
      if (!by_distance(next, heap_[child])) break;
      heap_[hole] = heap_[child];
      hole = child;
    }
    heap_[hole] = next;
  }

  Wanted wanted_;
  size_t capacity_ = kMinSize;
  std::vector<Neighbour> heap_;  // worst first
};

}  // namespace faiss_aps::probe
