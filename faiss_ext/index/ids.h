// The ids that an index hands out, and whether they stay when others are removed.
#pragma once

#include <faiss/IndexIVF.h>
#include <faiss/impl/IDSelector.h>

#include <vector>

namespace faiss_aps {

struct IdPolicy {
  faiss::idx_t next = 0;
  bool are_positions = false;  ///< under an id map, which expects removal to renumber

  /// The next n automatic ids.
  std::vector<faiss::idx_t> automatic(const faiss::IndexIVF& ivf, size_t n) const;

  /// Keeps automatic ids above `id`.
  void note(faiss::idx_t id) { next = std::max(next, id == INT64_MAX ? id : id + 1); }
};

/// Whether an IndexIDMap round `inner` made this selector, and not the caller.
bool is_from_id_map(const faiss::IDSelector& selector, const faiss::Index& inner);

}  // namespace faiss_aps
