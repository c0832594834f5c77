// Takes the smallest of many keys in order, without sorting the rest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace faiss_aps::scan {

/// Hands out the positions of `keys` in ascending order of key, a batch at a time.
class Selection {
 public:
  /// `keys` must stay unchanged while batches are taken. Infinite keys are never handed out.
  void reset(std::span<const float> keys);

  /// The next keys below `limit`: at least `count` of them unless fewer are left, and seldom
  /// many more. The span lasts until the next call.
  std::span<const uint32_t> next(size_t count, float limit);

  /// The first batch of these keys, in order of position instead. It takes the place of reset().
  std::span<const uint32_t> unsorted(std::span<const float> keys, size_t count, float limit);

  /// The limit of that batch, which is `limit` if it holds few enough.
  float bound(std::span<const float> keys, size_t count, float limit);

 private:
  float narrowed(size_t count, float limit);

  std::span<const float> keys_;
  float done_below_ = 0;
  std::vector<uint32_t> positions_;
  std::vector<float> buckets_;
  std::vector<uint64_t> packed_;
};

}  // namespace faiss_aps::scan
