// A second bit for each coordinate of a rotated residual, which halves the error of a sketch.
//
// A sketch stands for r by f s. With t the signs of r - 0.94 f s, the detail adds 0.522 f t to
// that. For Gaussian coordinates, 0.94 makes t orthogonal to r, so the estimate stays unbiased, and
// 0.522 gives the least error. Details are read only for the few vectors that the sketch lets by,
// so each lies in a row of its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "faiss_ext/scan/aligned.h"

namespace faiss_aps::scan {

/// The standard error with the detail, as a share of that without. It is 0.5, and a tenth is added:
/// one epsilon serves both estimates, and caution costs less on the second.
inline constexpr float kDetailedError = 0.55F;

/// The details of one list's vectors, from offset `first` on. A row is made of 32-bit words, in
/// which coordinate j has bit j / 4 of byte j % 4: spread over a register, each byte has its own.
class Details {
 public:
  static constexpr size_t kWordBits = 32;
  static size_t row_bytes(size_t width) { return (width + kWordBits - 1) / kWordBits * 4; }

  Details(size_t width, size_t first)
      : width_(width), words_(row_bytes(width) / 4), first_(first) {}

  size_t bytes() const { return sizeof(uint32_t) * data_.capacity(); }
  size_t words() const { return words_; }
  bool has(size_t i) const { return i >= first_; }
  const uint32_t* row(size_t i) const { return &data_[(i - first_) * words_]; }
  void prefetch(std::span<const uint32_t> offsets) const;

  /// Keeps the first vectors. Shrinking does not throw.
  void resize(size_t size);

  /// Sets vector i from its rotated residual and its sketch's f.
  void set(size_t i, const float* residual, float f);

  /// Overwrites vector `to` with vector `from`, which is behind it.
  void copy(size_t from, size_t to);

 private:
  uint32_t width_;
  uint32_t words_;
  size_t first_;
  Aligned<uint32_t> data_;
};

/// Writes such a row: a bit for each coordinate that is above `threshold`, or between its negative
/// and 0.
void encode_words(const float* residual, size_t width, float threshold, uint32_t* words);

/// One vector u, in 8-bit levels.
class DetailQuery {
 public:
  /// The levels' root mean square. Few are cut off at 127.
  static constexpr float kLevelSpread = 28;

  explicit DetailQuery(size_t width) : residual_(width), levels_(8 * Details::row_bytes(width)) {}

  /// Sets u = query - weight * centroid, both rotated.
  void set(const float* query, const float* centroid, float weight);

  std::span<const int8_t> levels() const { return levels_; }
  int32_t level_sum() const { return level_sum_; }

  /// Writes how much the detail of each of these vectors adds to the estimate of <u, r>, in
  /// standard errors of the sketch.
  void project(const Details& details, std::span<const uint32_t> offsets, float* out) const;

 private:
  Aligned<float> residual_;
  Aligned<int8_t> levels_;
  int32_t level_sum_ = 0;
};

}  // namespace faiss_aps::scan
