// Where each label of an IVF index is stored.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cli/anatomy.h"

namespace faiss_aps::cli {

class Catalogue {
 public:
  struct Entry {
    idx_t label;
    uint32_t list;
    uint32_t offset;
  };

  explicit Catalogue(const Anatomy& parts);

  /// By label.
  std::span<const Entry> entries() const { return entries_; }

  /// FAISS lets several vectors have one label.
  std::span<const Entry> find(idx_t label) const;

  /// The labels of up to `most` vectors, the same in each run.
  std::vector<idx_t> sample(size_t most) const;

 private:
  std::vector<Entry> entries_;
};

}  // namespace faiss_aps::cli
