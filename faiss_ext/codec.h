// What differs between families of index: the side copy of each list, and how it is scanned.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "faiss_aps/statistics.h"
#include "faiss_ext/centroids.h"
#include "faiss_ext/list_view.h"
#include "faiss_ext/scan/shortlist.h"

namespace faiss_aps {

/// One thread's way to the keys of one query: squared distances, or negated scores.
class ListReader {
 public:
  virtual ~ListReader() = default;

  virtual void set_query(const float* query) = 0;

  /// Starts to load what shortlist() will read first.
  virtual void prefetch_list(size_t list) const = 0;

  /// Appends the vectors whose estimated key, less `epsilon` standard errors, is below `bound`.
  virtual void shortlist(const ListView& view, float epsilon, float bound,
                         scan::Shortlist& out) = 0;

  virtual void prefetch(const ListView& view, size_t offset) const = 0;

  /// The key that is reported. It must not depend on the side copy, which may be stale.
  virtual float key(const ListView& view, size_t offset) = 0;
};

/// Calls on different lists may run concurrently.
class Codec {
 public:
  virtual ~Codec() = default;

  /// Forgets all lists. `centroids` outlives the next call.
  virtual void start(const Centroids& centroids) = 0;

  /// Keeps the first vectors. Shrinking does not throw.
  virtual void resize(size_t list, size_t size) = 0;

  /// Derives the side copy of the vectors from `first` on.
  virtual void describe(const ListView& view, size_t first) = 0;

  virtual void copy(size_t list, size_t from, size_t to) = 0;

  /// The codes of vectors that go to these lists. They may be written to `buffer`.
  virtual const uint8_t* encode(std::span<const faiss::idx_t> lists, const float* x,
                                std::vector<uint8_t>& buffer) const = 0;

  /// The best known form of a stored vector. It may be written to `buffer`, of d floats.
  virtual const float* decode(const ListView& view, size_t offset, float* buffer) const = 0;

  virtual std::unique_ptr<ListReader> reader() const = 0;
  virtual void count_bytes(MemoryUse& bytes) const = 0;
};

}  // namespace faiss_aps
