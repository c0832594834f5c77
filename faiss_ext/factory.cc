#include <faiss/IndexIDMap.h>
#include <faiss/index_factory.h>

#include <memory>

#include "faiss_aps/faiss_aps.h"
#include "faiss_ext/description.h"
#include "faiss_ext/engine.h"
#include "faiss_ext/error.h"
#include "faiss_ext/wrappers.h"

namespace faiss_aps {

faiss::Index* index_factory(int d, const char* description, faiss::MetricType metric) {
  if (description == nullptr) fail("the factory string is null");
  const Description parsed = parse_description(description);
  if (parsed.adaptive && d < 1) fail("dimension %d must be at least 1", d);
  std::unique_ptr<faiss::Index> index(faiss::index_factory(d, parsed.stock.c_str(), metric));
  if (!parsed.adaptive) return index.release();

  faiss::Index* upgraded = upgrade(index.get());
  std::ignore = index.release();
  index.reset(upgraded);
  const Leaf leaf = leaves_of(index.get())[0];
  if (parsed.rerank) leaf.adaptive()->keep_originals(*parsed.rerank);
  if (parsed.target) set_recall_target(index.get(), *parsed.target);
  // IDMap2 exists to reconstruct by id, which an IVF index can do only with a direct map.

  if (dynamic_cast<faiss::IndexIDMap2*>(leaf.id_map) != nullptr)
    leaf.adaptive()->ivf().make_direct_map();
  return index.release();
}

}  // namespace faiss_aps
