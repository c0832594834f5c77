// What differs between families of index: the side copy of each list, and how it is scanned.
#pragma once

#include <absl/functional/function_ref.h>
#include <faiss/IndexIVF.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <vector>

#include "faiss_aps/statistics.h"
#include "faiss_ext/scan/distance.h"
#include "faiss_ext/scan/rows.h"
#include "faiss_ext/scan/shortlist.h"
#include "faiss_ext/store/centroids.h"
#include "faiss_ext/store/listener.h"

namespace faiss_aps {

/// Inside the library, a distance is what orders results: squared for L2, and the negated score for
/// inner product.
inline float distance_between(const float* query, const float* x, size_t d, bool by_direction) {
  return by_direction ? -scan::dot(query, x, d) : scan::squared_distance(query, x, d);
}

/// The bytes of a list to prefetch. A scan prefetches the rest itself.
inline constexpr size_t kListHead = 1024;

/// One thread's way to the distances of one query.
class ListReader {
 public:
  virtual ~ListReader() = default;

  virtual void set_query(const float* query) = 0;

  /// The query as scan::RowQuery takes it. Only for a codec that has rows.
  virtual std::span<const float> rotated_query() const { return {}; }

  /// Names the list that comes after the next shortlist(), so that it can start to load.
  virtual void prefetch_list(const ListView& view) = 0;

  /// Appends the vectors whose estimated distance, less `epsilon` standard errors, is below
  /// `bound`.
  virtual void shortlist(const ListView& view, float epsilon, float bound,
                         scan::Shortlist& out) = 0;

  virtual void prefetch_details(const ListView& /*view*/,
                                std::span<const uint32_t> /*offsets*/) const {}

  /// Writes how far each one's detail lowers its estimate, in that estimate's standard errors.
  /// `offsets` ascend. Returns how many of the first have no detail. See scan/detail.h.
  virtual size_t read_details(const ListView& /*view*/, std::span<const uint32_t> offsets,
                              float* drops) {
    std::fill_n(drops, offsets.size(), 0.0F);
    return offsets.size();
  }

  virtual void prefetch(const ListView& view, size_t offset) const = 0;

  /// The distance that is reported. It must not depend on the side copy, which may be stale.
  virtual float distance(const ListView& view, size_t offset) = 0;
};

/// Encodes and decodes one family's vectors, and keeps the side copy, by list id.
class Codec : public StoreListener {
 public:
  /// False only for an IndexIVFFlat.
  bool lossy() const { return lossy_; }

  /// The codes of vectors that go to these lists. They may be written to `buffer`. With `quickly`,
  /// they may differ from FAISS's own where two codes are equally good up to rounding.
  const uint8_t* encode(std::span<const faiss::idx_t> lists, const float* x, bool quickly,
                        std::vector<uint8_t>& buffer) const;

  /// Throws, naming the row, if a code has overflowed.
  void check_codes(std::span<const faiss::idx_t> lists, const uint8_t* codes) const;

  /// Forgets all lists. `centroids` outlives the next call.
  virtual void start(const Centroids& centroids) = 0;

  /// What a code stands for. It may be written to `buffer`, of d floats.
  virtual const float* decode(const ListView& view, size_t offset, float* buffer) const = 0;

  virtual std::unique_ptr<ListReader> reader() const = 0;
  virtual void count_bytes(MemoryUse& bytes) const = 0;

  /// The coordinates in a scan::Row, which links need. 0 if it has none.
  virtual size_t row_width() const { return 0; }
  /// Sets the term, f and signs of the rows of a list's entries, from `first` on.
  virtual void encode_rows(const ListView& /*view*/, size_t /*first*/,
                           absl::FunctionRef<scan::Row&(size_t offset)> /*row_of*/) const {}

  /// An epsilon at which estimates never mislead.
  virtual float certain_epsilon() const { return std::numeric_limits<float>::infinity(); }

  /// Throws if codes mean something else in another index of the same type and centroids.
  virtual void check_same_codes(const faiss::IndexIVF& /*other*/) const {}

 protected:
  explicit Codec(const faiss::IndexIVF& ivf);
  const faiss::IndexIVF& ivf() const { return ivf_; }

  /// Fills codes that are zero. By default FAISS does.
  virtual void encode_block(std::span<const faiss::idx_t> lists, const float* x,
                            uint8_t* codes) const;

 private:
  const faiss::IndexIVF& ivf_;
  bool lossy_;
};

}  // namespace faiss_aps
