// FAISS's in-memory lists, counting their edits so that a stale sketch is never used.
#pragma once

#include <faiss/invlists/InvertedLists.h>

#include <atomic>
#include <cstdint>
#include <utility>
#include <vector>

#include "faiss_ext/faiss_versions.h"

namespace faiss_aps {

/// FAISS calls the overrides from many threads at once, on different lists.
struct TrackedLists : faiss::ArrayInvertedLists {
  std::vector<uint32_t> edits;  ///< of each list
  std::atomic<uint64_t> all_edits = 0;

  /// Takes the contents of `plain`.
  explicit TrackedLists(faiss::ArrayInvertedLists&& plain)
      : ArrayInvertedLists(0, plain.code_size), edits(plain.nlist) {
    nlist = plain.nlist;
    codes.swap(plain.codes);
    ids.swap(plain.ids);
  }

  size_t add_entries(size_t list, size_t n, const faiss::idx_t* new_ids,
                     const uint8_t* new_codes) override {
    count_edit(list);
    return ArrayInvertedLists::add_entries(list, n, new_ids, new_codes);
  }

  void update_entries(size_t list, size_t offset, size_t n, const faiss::idx_t* new_ids,
                      const uint8_t* new_codes) override {
    count_edit(list);
    ArrayInvertedLists::update_entries(list, offset, n, new_ids, new_codes);
  }

  void resize(size_t list, size_t size) override {
    count_edit(list);
    grow(codes[list], size * code_size);
    ArrayInvertedLists::resize(list, size);
  }

  /// Adds empty lists, or forgets the last ones.
  virtual void set_count(size_t count) {
    resize_in_place(codes, count);
    resize_in_place(ids, count);
    edits.resize(count);
    nlist = count;
  }

  virtual void swap_lists(size_t a, size_t b) {
    using std::swap;
    swap(codes[a], codes[b]);
    swap(ids[a], ids[b]);
    swap(edits[a], edits[b]);
  }

 private:
  void count_edit(size_t list) {
    if (list < edits.size()) ++edits[list];
    all_edits.fetch_add(1, std::memory_order_relaxed);
  }
};

}  // namespace faiss_aps
