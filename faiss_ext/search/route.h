// The lists in the order in which one query meets them, worked out only as far as it goes.
#pragma once

#include <boost/unordered/unordered_flat_set.hpp>

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "faiss_ext/probe/probe_loop.h"
#include "faiss_ext/scan/selection.h"
#include "faiss_ext/store/list_store.h"

namespace faiss_aps {

/// Reusable.
class Route {
 public:
  explicit Route(const ListStore& store) : store_(store) {}

  /// Names the queries of the next calls to begin(), so that several can share a pass over the
  /// centroids. Must be called with none before their memory or the index changes.
  void expect(std::span<const float> queries) {
    expected_ = queries;
    estimated_ = {};
  }

  /// `longest` is the length of the longest stored vector, for inner product.
  void begin(const float* query, float longest, bool with_gaps);

  /// Every `step`-th list by number, without relying on anything derived from them.
  void begin_unordered(size_t first, size_t step);

  const probe::Setup& setup() const { return setup_; }
  std::span<const Cell> nearest(size_t count);
  /// About the `nprobe` at which a stock search would find this.
  size_t stock_nprobe(const probe::Neighbour& found) const;
  /// The squared distance to each centroid, by number: between directions for inner product.
  std::span<const float> distances();
  const Cell& operator[](size_t rank) const { return cells_[rank]; }

 private:
  void ask_quantizer(const faiss::Index& quantizer, size_t count);
  std::span<const float> all_distances();
  void ask_router(size_t count);
  void append(size_t list, float distance2);

  const ListStore& store_;
  probe::Setup setup_;
  const float* query_ = nullptr;
  const float* point_ = nullptr;  // the query, or its direction
  float length_ = 0;
  bool with_gaps_ = false;
  std::vector<float> direction_;
  std::vector<Cell> cells_;
  boost::unordered_flat_set<size_t> from_quantizer_;
  scan::Router::Scratch scratch_;
  std::span<const float> expected_;
  std::span<const float> estimated_;  // those of them that the scratch holds
  std::vector<float> directions_;
  std::array<float, scan::Router::kBatch> errors_{};
  std::span<const float> distances_;  // empty until the router is asked
  std::vector<float> priorities_;
  scan::Selection selection_;
};

}  // namespace faiss_aps
