// A change to the set of lists, as maintenance plans it and the engine carries it out.
#pragma once

#include <cstdint>
#include <vector>

#include "faiss_ext/store/list_store.h"

namespace faiss_aps {

/// New lists are numbered on from nlist. Then entries move. Then each dropped list, highest number
/// first, is replaced by the last list.
struct Reshape {
  static constexpr uint32_t kNoParent = UINT32_MAX;

  std::vector<float> centres;     ///< of the new lists
  std::vector<uint32_t> parents;  ///< of the new lists, whose anchor they keep if codes need one
  std::vector<Position> from;
  std::vector<faiss::idx_t> to;
  std::vector<uint32_t> dropped;  ///< descending; all of their entries must move
};

}  // namespace faiss_aps
