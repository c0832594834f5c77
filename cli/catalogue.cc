#include "cli/catalogue.h"

#include <algorithm>

#include "cli/sample.h"

namespace faiss_aps::cli {

Catalogue::Catalogue(const Anatomy& parts) {
  const faiss::InvertedLists* lists = parts.ivf->invlists;
  entries_.reserve(lists->compute_ntotal());
  for (uint32_t list = 0; list < lists->nlist; ++list) {
    const size_t size = lists->list_size(list);
    const faiss::InvertedLists::ScopedIds ids(lists, list);
    for (uint32_t offset = 0; offset < size; ++offset)
      entries_.push_back({parts.label(ids[offset]), list, offset});
  }
  std::ranges::sort(entries_, {}, &Entry::label);
}

std::span<const Catalogue::Entry> Catalogue::find(idx_t label) const {
  return std::ranges::equal_range(entries_, label, {}, &Entry::label);
}

std::vector<idx_t> Catalogue::sample(size_t most) const {
  std::vector<idx_t> labels;
  for (const size_t at : sample_numbers(entries_.size(), most))
    labels.push_back(entries_[at].label);
  return labels;
}

}  // namespace faiss_aps::cli
