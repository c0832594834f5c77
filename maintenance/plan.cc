#include "maintenance/plan.h"

#include <algorithm>

#include "faiss_ext/codec/reranking.h"

namespace faiss_aps::maintenance {

std::vector<float> Situation::sample(size_t list, size_t count) const {
  const ListView view = store().open(list);
  const size_t d = store().centroids().d();
  count = std::min(count, view.size);
  std::vector<float> rows(count * d);
  for (size_t i = 0; i < count; ++i)
    copy_best_vector(store(), engine.originals(), view, i * view.size / count, &rows[i * d]);
  return rows;
}

}  // namespace faiss_aps::maintenance
