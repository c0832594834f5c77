#include "maintenance/plan.h"

#include <algorithm>

namespace faiss_aps::maintenance {

std::vector<float> Situation::sample(size_t list, size_t count) const {
  const size_t size = store().lists().list_size(list);
  const size_t d = store().centroids().d();
  count = std::min(count, size);
  std::vector<float> rows(count * d);
  for (size_t i = 0; i < count; ++i)
    store().copy_vector({static_cast<uint32_t>(list), static_cast<uint32_t>(i * size / count)},
                        &rows[i * d]);
  return rows;
}

}  // namespace faiss_aps::maintenance
