// One sign bit for each coordinate of a rotated residual, after RaBitQ (Gao and Long, 2024).
//
// With s the signs of a residual r, the product <u, r> is estimated by f <u, s>, where
// f = |r|^2 / |r|_1. The standard error of that is f |u| sqrt(1 - 2/pi).
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "faiss_ext/scan/aligned.h"
#include "faiss_ext/scan/shortlist.h"

namespace faiss_aps::scan {

/// The widest sketch whose sums fit in 16 bits.
inline constexpr size_t kMaxSketchWidth = 16384;

inline constexpr float kSketchError = 0.6028F;  ///< sqrt(1 - 2/pi)

/// The sketches of one list, in blocks of 64 vectors. A block holds byte 0 of each vector, then
/// byte 1 and so on, then a float term and a bfloat16 f for each. The last block is only as wide
/// as it must be, in steps of 16.
class Sketch {
 public:
  static constexpr size_t kBlock = 64;
  static constexpr size_t kStep = 16;
  static constexpr size_t kFactorBytes = sizeof(float) + sizeof(uint16_t);

  explicit Sketch(size_t width)
      : rows_(width / 8), lead_blocks_(1 + kLeadBytes / (kBlock * vector_bytes())) {}

  size_t size() const { return size_; }
  size_t rows() const { return rows_; }
  size_t bytes() const { return data_.capacity(); }
  const uint8_t* data() const { return data_.data(); }

  /// How far a scan's loads run ahead of it, to cover the latency of memory.
  size_t lead_blocks() const { return lead_blocks_; }
  void prefetch_lead() const;

  /// Keeps the first vectors. Shrinking does not throw.
  void resize(size_t size);

  /// Sets vector i from its rotated residual, and the part of its key that needs no estimate.
  /// Returns its f.
  float set(size_t i, const float* residual, float term);

  /// Overwrites vector `to` with vector `from`.
  void copy(size_t from, size_t to);

 private:
  static constexpr size_t kLeadBytes = 2048;

  size_t vector_bytes() const { return rows_ + kFactorBytes; }
  void read(size_t i, uint8_t* packed) const;
  void write(size_t i, const uint8_t* packed);

  uint32_t rows_;
  uint32_t lead_blocks_;
  size_t size_ = 0;
  Aligned<uint8_t> data_;
};

/// The key of a vector is base + term_weight * term - product_weight * <u, r>.
struct KeyForm {
  float base;
  float term_weight;
  float product_weight;
};

/// One vector u, as 4-bit look-up tables.
class SketchQuery {
 public:
  explicit SketchQuery(size_t width) : residual_(width), levels_(width), tables_(4 * width) {}

  /// Sets u = query - weight * centroid, both rotated. Returns |u|^2.
  float set(const float* query, const float* centroid, float weight);

  /// Appends those of the first `count` vectors whose estimated key, less `epsilon` standard
  /// errors, is below `bound`. Towards its end it starts to load `next`.
  void scan(const Sketch& sketch, size_t count, KeyForm form, float epsilon, float bound,
            Shortlist& out, const Sketch* next = nullptr) const;

  struct Scale {
    float step;          ///< the value of one level
    float level_sum;     ///< the sum of all levels' magnitudes
    float squared_norm;  ///< |u|^2
  };

 private:
  Aligned<float> residual_;
  Aligned<int8_t> levels_;
  Aligned<uint8_t> tables_;
  Scale scale_{};
};

}  // namespace faiss_aps::scan
