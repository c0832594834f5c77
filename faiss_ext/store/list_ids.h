// Ids that lists keep while they live. FAISS needs dense numbers, so when a list is dropped the
// last takes its number. All that is kept beside the lists goes by id, and is not disturbed.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace faiss_aps {

using ListId = uint32_t;

/// A permutation: the ids of the lists by number, and after them the ids that are free.
class ListIds {
 public:
  size_t lists() const { return lists_; }
  /// All ids are below this.
  size_t limit() const { return ids_.size(); }
  std::span<const ListId> by_number() const { return std::span(ids_).first(lists_); }
  std::span<const uint32_t> by_id() const { return numbers_; }
  ListId id(size_t number) const { return ids_[number]; }
  uint32_t number(ListId id) const { return numbers_[id]; }

  /// Gives ids to more lists, or frees those of the last.
  void resize(size_t lists) {
    numbers_.resize(std::max(lists, limit()));
    for (ListId id = limit(); id < lists; ++id) ids_.push_back(numbers_[id] = id);
    lists_ = lists;
  }

  void replace_by_last(size_t number) {
    std::swap(ids_[number], ids_[--lists_]);
    std::swap(numbers_[ids_[number]], numbers_[ids_[lists_]]);
  }

 private:
  std::vector<ListId> ids_;
  std::vector<uint32_t> numbers_;
  size_t lists_ = 0;
};

}  // namespace faiss_aps
