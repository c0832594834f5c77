#include <faiss/IndexIDMap.h>
#include <faiss/index_factory.h>

#include <algorithm>
#include <memory>

#include "api/description.h"
#include "api/upgrade.h"
#include "api/wrappers.h"
#include "faiss_aps/faiss_aps.h"
#include "faiss_ext/error.h"
#include "faiss_ext/validation.h"
#include "maintenance/maintainer.h"

namespace faiss_aps {

faiss::Index* index_factory(int d, const char* description, faiss::MetricType metric) {
  if (description == nullptr) fail("the factory string is null");
  const Description parsed = parse_description(description);
  const bool ours = parsed.adaptive || parsed.maintained;
  check_faiss_version();
  if (ours) {
    // A transform may well take more dimensions than the index inside it can.
    check_space(parsed.transformed ? std::min(d, 1) : d, metric);
    check_code_bits(parsed.code_bits);
    check_list_count(parsed.nlist.value_or(1));
  }
  std::unique_ptr<faiss::Index> index(faiss::index_factory(d, parsed.stock.c_str(), metric));
  if (!ours) return index.release();
  check_refinement(*index);

  edit_leaf(index, [&](const Leaf& leaf) {
    if (parsed.adaptive && (!parsed.maintained || has_subclass(*leaf.index))) replace_leaf(leaf);
  });
  if (parsed.maintained) {
    edit_leaf(index, [&](const Leaf& leaf) {
      IndexMaintained& maintained = wrap_leaf(leaf);
      if (parsed.automatic_nlist) maintained.maintainer().choose_nlist();
    });
    // A transform that needs no training, such as L2norm, was waiting only for the IVF index.
    if (auto* outer = dynamic_cast<faiss::IndexPreTransform*>(index.get())) {
      outer->is_trained = std::ranges::all_of(outer->chain, &faiss::VectorTransform::is_trained);
    }
  }
  if (parsed.rerank) leaves_of(index.get())[0].adaptive()->keep_originals(*parsed.rerank);
  if (parsed.links > 0) leaves_of(index.get())[0].adaptive()->set_links(parsed.links);
  adapt_wrappers(index);
  const Leaf leaf = leaves_of(index.get())[0];
  if (parsed.target) set_recall_target(index.get(), *parsed.target);
  // IDMap2 exists to reconstruct by id, which an IVF index can do only with a direct map.
  if (dynamic_cast<faiss::IndexIDMap2*>(leaf.id_map) != nullptr)
    leaf.adaptive()->ivf().make_direct_map();
  return index.release();
}

}  // namespace faiss_aps
