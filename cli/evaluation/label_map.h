// Where each label of an IVF index is stored.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cli/index_description.h"

namespace faiss_aps::cli {

/// A sorted map from labels to their lists and offsets.
class LabelMap {
 public:
  /// The place of one vector.
  struct Entry {
    idx_t label;
    uint32_t list;
    uint32_t offset;
  };

  explicit LabelMap(const IndexDescription& parts);

  /// By label.
  std::span<const Entry> entries() const { return entries_; }

  /// FAISS lets several vectors have one label.
  std::span<const Entry> find(idx_t label) const;

  /// The labels of up to `max_count` vectors, the same in each run.
  std::vector<idx_t> sample(size_t max_count) const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace faiss_aps::cli
