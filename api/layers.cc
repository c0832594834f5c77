#include "api/layers.h"

#include <faiss/IndexIDMap.h>
#include <faiss/IndexPreTransform.h>
#include <faiss/IndexRefine.h>

#include "faiss_aps/maintenance.h"

namespace faiss_aps {

faiss::Index* inside(const faiss::Index& index) {
  if (const auto* ours = dynamic_cast<const IndexMaintained*>(&index)) return ours->index;
  if (const auto* ids = dynamic_cast<const faiss::IndexIDMap*>(&index)) return ids->index;
  if (const auto* steps = dynamic_cast<const faiss::IndexPreTransform*>(&index))
    return steps->index;
  const auto* refine = dynamic_cast<const faiss::IndexRefine*>(&index);
  return refine != nullptr ? refine->base_index : nullptr;
}

bool takes_target(const faiss::Index& index) {
  return find_layer<IndexMaintained>(index) != nullptr || find_layer<Adaptive>(index) != nullptr;
}

}  // namespace faiss_aps
