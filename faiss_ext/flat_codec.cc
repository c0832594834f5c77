// With c the list's centroid, each key has one term that the sketch estimates, <u, r>:
//   L2:             r = x - c,         u = q - c,         |q - x|^2 = |u|^2 + |r|^2 - 2 <u, r>
//   inner product:  r = x - <x, c> c,  u = q - <q, c> c,  <q, x> = <q, c> <x, c> + <u, r>
// In the second, c has unit length, so the lengths of the vectors are carried exactly.
#include "faiss_ext/flat_codec.h"

#include <cstring>
#include <optional>
#include <vector>

#include "faiss_ext/scan/distance.h"
#include "faiss_ext/scan/rotation.h"
#include "faiss_ext/scan/sketch.h"

namespace faiss_aps {
namespace {

const float* floats(const ListView& view, size_t offset) {
  return reinterpret_cast<const float*>(view.code(offset));
}

class FlatCodec final : public Codec {
 public:
  void start(const Centroids& centroids) override {
    centroids_ = &centroids;
    rotation_.emplace(centroids.d());
    const size_t width = rotation_->width();
    sketches_.assign(centroids.size(), scan::Sketch(width));
    rotated_.resize(centroids.size() * width);
    for (size_t list = 0; list < centroids.size(); ++list)
      rotate(centroids[list], &rotated_[list * width]);
  }

  void resize(size_t list, size_t size) override { sketches_[list].resize(size); }
  void copy(size_t list, size_t from, size_t to) override { sketches_[list].copy(from, to); }

  void describe(const ListView& view, size_t first) override {
    const float* centroid = (*centroids_)[view.list];
    const size_t d = centroids_->d();
    const bool by_direction = centroids_->by_direction();
    std::vector<float> residual(rotation_->width());
    for (size_t i = first; i < view.size; ++i) {
      const float* x = floats(view, i);
      const float term =
          by_direction ? scan::dot(x, centroid, d) : scan::squared_distance(x, centroid, d);
      rotation_->apply(x, centroid, by_direction ? term : 1, residual.data());
      sketches_[view.list].set(i, residual.data(), term);
    }
  }

  const uint8_t* encode(std::span<const faiss::idx_t> /*lists*/, const float* x,
                        std::vector<uint8_t>& /*buffer*/) const override {
    return reinterpret_cast<const uint8_t*>(x);
  }

  const float* decode(const ListView& view, size_t offset, float* buffer) const override {
    const float* x = floats(view, offset);
    if (reinterpret_cast<uintptr_t>(x) % alignof(float) == 0) return x;
    std::memcpy(buffer, view.code(offset), sizeof(float) * centroids_->d());  // A mapped list.
    return buffer;
  }

  std::unique_ptr<ListReader> reader() const override { return std::make_unique<Reader>(*this); }

  void count_bytes(MemoryUse& bytes) const override {
    for (const scan::Sketch& sketch : sketches_) bytes.sketch += sizeof(sketch) + sketch.bytes();
    bytes.routing += sizeof(float) * rotated_.size();
  }

 private:
  class Reader final : public ListReader {
   public:
    explicit Reader(const FlatCodec& codec)
        : codec_(codec),
          d_(codec.centroids_->d()),
          by_direction_(codec.centroids_->by_direction()),
          rotated_(codec.rotation_->width()),
          tables_(rotated_.size()) {}

    void set_query(const float* query) override {
      query_ = query;
      codec_.rotate(query, rotated_.data());
    }

    void prefetch_list(const ListView& view) const override {
      scan::prefetch(centroid(view.list), std::min(kListHead, sizeof(float) * rotated_.size()));
      scan::prefetch(codec_.sketches_[view.list].data(), kListHead);
    }

    void shortlist(const ListView& view, float epsilon, float bound,
                   scan::Shortlist& out) override {
      const float* c = centroid(view.list);
      const float weight = by_direction_ ? scan::dot(rotated_.data(), c, rotated_.size()) : 1;
      const float u2 = tables_.set(rotated_.data(), c, weight);
      const auto form = by_direction_ ? scan::KeyForm{0, -weight, 1} : scan::KeyForm{u2, 1, 2};
      tables_.scan(codec_.sketches_[view.list], view.size, form, epsilon, bound, out);
    }

    void prefetch(const ListView& view, size_t offset) const override {
      scan::prefetch(view.code(offset), sizeof(float) * d_);
    }

    float key(const ListView& view, size_t offset) override {
      return key_between(query_, floats(view, offset), d_, by_direction_);
    }

   private:
    const float* centroid(size_t list) const { return &codec_.rotated_[list * rotated_.size()]; }

    const FlatCodec& codec_;
    size_t d_;
    bool by_direction_;
    const float* query_ = nullptr;
    scan::Aligned<float> rotated_;
    scan::SketchQuery tables_;
  };

  // Taking out the mean first keeps the precision of data that is far from the origin.
  void rotate(const float* x, float* out) const {
    rotation_->apply(x, centroids_->router().mean().data(), centroids_->by_direction() ? 0 : 1,
                     out);
  }

  const Centroids* centroids_ = nullptr;
  std::optional<scan::Rotation> rotation_;
  scan::Aligned<float> rotated_;  // the centroids
  std::vector<scan::Sketch> sketches_;
};

}  // namespace

std::unique_ptr<Codec> make_flat_codec() { return std::make_unique<FlatCodec>(); }

}  // namespace faiss_aps
