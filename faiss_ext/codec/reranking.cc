#include "faiss_ext/codec/reranking.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace faiss_aps {
namespace {

class RerankingReader final : public ListReader {
 public:
  RerankingReader(const ListStore& store, const Originals& originals)
      : store_(store),
        originals_(originals),
        codes_(store.codec().reader()),
        buffer_(store.centroids().d()) {}

  void set_query(const float* query) override {
    query_ = query;
    codes_->set_query(query);
  }

  void prefetch_list(const ListView& view) override { codes_->prefetch_list(view); }

  // A code's error e moves a distance by about 2 <u, e>, u being the query's way to the vector for
  // L2 and the query itself for inner product. e grows with the lists' radius.
  void shortlist(const ListView& view, float epsilon, float bound, scan::Shortlist& out) override {
    const Centroids& centroids = store_.centroids();
    const size_t d = centroids.d();
    const float radius2 = store_.shapes().mean_residual2();
    const float u2 = centroids.by_direction()
                         ? scan::dot(query_, query_, d) / 4
                         : scan::squared_distance(query_, centroids[view.list], d) + radius2;
    const float error = std::sqrt(u2) * std::sqrt(radius2 / static_cast<float>(d));
    const size_t first = out.size;
    codes_->shortlist(view, kRoundingEpsilon, bound + epsilon * error, out);
    for (size_t i = first; i < out.size; ++i) {
      out.lower[i] -= epsilon * error;
      out.error[i] = error;
      __builtin_prefetch(view.ids + out.offset[i]);
    }
  }

  void prefetch(const ListView& view, size_t offset) const override {
    originals_.prefetch(view.ids[offset]);
  }

  // A vector has no original if it came in by a way round us, such as copy_subset_to.
  float distance(const ListView& view, size_t offset) override {
    const float* x = store_.vector(view, offset, buffer_.data());
    return distance_between(query_, x, buffer_.size(), store_.centroids().by_direction());
  }

 private:
  // The tables' rounding stays in the estimate, as a small bias on the safe side.
  static constexpr float kRoundingEpsilon = 2;

  const ListStore& store_;
  const Originals& originals_;
  std::unique_ptr<ListReader> codes_;
  const float* query_ = nullptr;
  std::vector<float> buffer_;
};

}  // namespace

std::unique_ptr<ListReader> make_reranking_reader(const ListStore& store) {
  return std::make_unique<RerankingReader>(store, *store.originals());
}

}  // namespace faiss_aps
