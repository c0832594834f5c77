// With c the list's centroid, each distance has one term that the sketch estimates, <u, r>:
//   L2:             r = x - c,         u = q - c,         |q - x|^2 = |u|^2 + |r|^2 - 2 <u, r>
//   inner product:  r = x - <x, c> c,  u = q - <q, c> c,  <q, x> = <q, c> <x, c> + <u, r>
// In the second, c has unit length, so the lengths of the vectors are carried exactly.
#include "faiss_ext/codec/sketch_codec.h"

#include <cstring>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "faiss_ext/scan/detail.h"
#include "faiss_ext/scan/distance.h"
#include "faiss_ext/scan/rotation.h"
#include "faiss_ext/scan/sketch.h"

namespace faiss_aps {
namespace {

// The offset from which a list's vectors have details. An index may take 8% more memory than its
// lists, so there are details only where they and the sketch stay under that. The first vectors go
// without, which pays for the list's centroid and padding, and for its part of the calibration.
size_t first_detailed(const faiss::IndexIVF& ivf, size_t width) {
  constexpr double kMaxShare = 0.075;
  constexpr size_t kListRows = 64;
  constexpr size_t kCalibrationBytes = 1536;
  const size_t row = scan::Details::row_bytes(width);
  const size_t both = width / 8 + scan::Sketch::kFactorBytes + row;
  const bool fits = static_cast<double>(both) <=
                    kMaxShare * static_cast<double>(ivf.code_size + sizeof(faiss::idx_t));
  return fits ? kListRows + kCalibrationBytes / row : std::numeric_limits<size_t>::max();
}

class SketchCodec final : public Codec {
 public:
  explicit SketchCodec(const faiss::IndexIVF& ivf) : Codec(ivf) {}

  void start(const Centroids& centroids) override {
    centroids_ = &centroids;
    origin_ = centroids.router().mean();
    rotation_.emplace(centroids.d());
    sketches_.clear();
    details_.clear();
    rotated_.reserve(centroids.size() * rotation_->width());
  }

  void opened(const ListView& view) override {
    const size_t width = rotation_->width();
    const size_t lists = std::max<size_t>(sketches_.size(), view.id + 1);
    rotated_.resize(lists * width);
    details_.resize(lists, scan::Details(width, first_detailed(ivf(), width)));
    sketches_.resize(lists, scan::Sketch(width));
    rotate((*centroids_)[view.list], &rotated_[view.id * width]);
  }

  void erasing(const ListView& view, size_t offset) override {
    if (offset != view.size - 1) {
      sketches_[view.id].copy(view.size - 1, offset);
      details_[view.id].copy(view.size - 1, offset);
    }
    resize(view.id, view.size - 1);
  }

  void appended(const ListView& view, size_t first) override {
    if (view.size == 0) {  // It may be dropped next, so its memory goes too.
      sketches_[view.id] = scan::Sketch(rotation_->width());
      details_[view.id] =
          scan::Details(rotation_->width(), first_detailed(ivf(), rotation_->width()));
      return;
    }
    resize(view.id, view.size);
    for_each_residual(view, first, [&](size_t i, const float* residual, float term) {
      details_[view.id].set(i, residual, sketches_[view.id].set(i, residual, term));
    });
  }

  size_t row_width() const override { return rotation_->width(); }

  void encode_rows(const ListView& view, size_t first,
                   absl::FunctionRef<scan::Row&(size_t)> row_of) const override {
    const size_t width = rotation_->width();
    const float weight = centroids_->by_direction() ? -1 : 2;
    for_each_residual(view, first, [&](size_t i, const float* residual, float term) {
      scan::Row& row = row_of(i);
      row.term = term + weight * scan::encode_row(residual, &rotated_[view.id * width], width, row);
    });
  }

  const float* decode(const ListView& view, size_t offset, float* buffer) const override {
    if (lossy()) {
      ivf().reconstruct_from_offset(static_cast<int64_t>(view.list), static_cast<int64_t>(offset),
                                    buffer);
      return buffer;
    }
    const auto* x = reinterpret_cast<const float*>(view.code(offset));
    if (reinterpret_cast<uintptr_t>(x) % alignof(float) == 0) return x;
    std::memcpy(buffer, view.code(offset), sizeof(float) * centroids_->d());  // A mapped list.
    return buffer;
  }

  std::unique_ptr<ListReader> reader() const override { return std::make_unique<Reader>(*this); }

  void count_bytes(MemoryUse& bytes) const override {
    for (const scan::Sketch& sketch : sketches_) bytes.sketch += sizeof(sketch) + sketch.bytes();
    for (const scan::Details& own : details_) bytes.sketch += sizeof(own) + own.bytes();
    bytes.routing += sizeof(float) * rotated_.size();
  }

 private:
  class Reader final : public ListReader {
   public:
    explicit Reader(const SketchCodec& codec)
        : codec_(codec),
          d_(codec.centroids_->d()),
          by_direction_(codec.centroids_->by_direction()),
          rotated_(codec.rotation_->width()),
          tables_(rotated_.size()),
          levels_(rotated_.size()),
          buffer_(d_) {}

    void set_query(const float* query) override {
      query_ = query;
      next_ = nullptr;  // The lists may have changed since.
      codec_.rotate(query, rotated_.data());
    }

    std::span<const float> rotated_query() const override { return rotated_; }

    void prefetch_list(const ListView& view) override {
      scan::prefetch(centroid(view.id), sizeof(float) * rotated_.size());
      next_ = &codec_.sketches_[view.id];
    }

    void shortlist(const ListView& view, float epsilon, float bound,
                   scan::Shortlist& out) override {
      const scan::Sketch& sketch = codec_.sketches_[view.id];
      if (&sketch != led_) sketch.prefetch_lead();
      led_ = std::exchange(next_, nullptr);
      const float weight = weight_of(view.id);
      const float u2 = tables_.set(rotated_.data(), centroid(view.id), weight);
      const auto form = by_direction_ ? scan::KeyForm{0, -weight, 1} : scan::KeyForm{u2, 1, 2};
      tables_.scan(sketch, view.size, form, epsilon, bound, out, led_);
    }

    void prefetch_details(const ListView& view, std::span<const uint32_t> offsets) const override {
      codec_.details_[view.id].prefetch(offsets);
    }

    size_t read_details(const ListView& view, std::span<const uint32_t> offsets,
                        float* drops) override {
      const scan::Details& details = codec_.details_[view.id];
      size_t plain = 0;
      while (plain < offsets.size() && !details.has(offsets[plain])) drops[plain++] = 0;
      if (plain < offsets.size()) {
        levels_.set(rotated_.data(), centroid(view.id), weight_of(view.id));
        levels_.project(details, offsets.subspan(plain), drops + plain);
      }
      return plain;
    }

    void prefetch(const ListView& view, size_t offset) const override {
      scan::prefetch(view.code(offset), codec_.ivf().code_size);
    }

    float distance(const ListView& view, size_t offset) override {
      return distance_between(query_, codec_.decode(view, offset, buffer_.data()), d_,
                              by_direction_);
    }

   private:
    const float* centroid(ListId list) const { return &codec_.rotated_[list * rotated_.size()]; }

    float weight_of(ListId list) const {
      return by_direction_ ? scan::dot(rotated_.data(), centroid(list), rotated_.size()) : 1;
    }

    const SketchCodec& codec_;
    size_t d_;
    bool by_direction_;
    const float* query_ = nullptr;
    const scan::Sketch* next_ = nullptr;
    const scan::Sketch* led_ = nullptr;  // which the last scan has begun to load
    scan::Aligned<float> rotated_;
    scan::SketchQuery tables_;
    scan::DetailQuery levels_;
    std::vector<float> buffer_;
  };

  // Calls visit(offset, rotated residual, the part of its key that needs no estimate).
  template <class Visit>
  void for_each_residual(const ListView& view, size_t first, Visit visit) const {
    const float* centroid = (*centroids_)[view.list];
    const size_t d = centroids_->d();
    const bool by_direction = centroids_->by_direction();
    std::vector<float> residual(rotation_->width());
    std::vector<float> buffer(d);
    for (size_t i = first; i < view.size; ++i) {
      const float* x = decode(view, i, buffer.data());
      const float term =
          by_direction ? scan::dot(x, centroid, d) : scan::squared_distance(x, centroid, d);
      rotation_->apply(x, centroid, by_direction ? term : 1, residual.data());
      visit(i, residual.data(), term);
    }
  }

  void resize(ListId list, size_t size) {
    sketches_[list].resize(size);
    details_[list].resize(size);
  }

  // Taking out the mean first keeps the precision of data that is far from the origin.
  void rotate(const float* x, float* out) const {
    rotation_->apply(x, origin_.data(), centroids_->by_direction() ? 0 : 1, out);
  }

  const Centroids* centroids_ = nullptr;
  std::vector<float> origin_;
  std::optional<scan::Rotation> rotation_;
  scan::Aligned<float> rotated_;  // the centroids; this and the rest are by list id
  std::vector<scan::Sketch> sketches_;
  std::vector<scan::Details> details_;
};

}  // namespace

std::unique_ptr<Codec> make_sketch_codec(const faiss::IndexIVF& ivf) {
  return std::make_unique<SketchCodec>(ivf);
}

}  // namespace faiss_aps
