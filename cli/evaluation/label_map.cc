// Collects the labels of all inverted lists, and looks them up.
#include "cli/evaluation/label_map.h"

#include <algorithm>

#include "cli/sample.h"

namespace faiss_aps::cli {

LabelMap::LabelMap(const IndexDescription& parts) {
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

std::span<const LabelMap::Entry> LabelMap::find(idx_t label) const {
  return std::ranges::equal_range(entries_, label, {}, &Entry::label);
}

std::vector<idx_t> LabelMap::sample(size_t max_count) const {
  std::vector<idx_t> labels;
  for (const size_t at : sample_numbers(entries_.size(), max_count))
    labels.push_back(entries_[at].label);
  return labels;
}

}  // namespace faiss_aps::cli
