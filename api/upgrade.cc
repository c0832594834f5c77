#include "api/upgrade.h"

#include <absl/cleanup/cleanup.h>

#include <boost/core/demangle.hpp>
#include <typeinfo>
#include <utility>

#include "faiss_aps/faiss_aps.h"
#include "faiss_ext/error.h"
#include "faiss_ext/index/core.h"
#include "faiss_ext/validation.h"
#include "maintenance/maintainer.h"

namespace faiss_aps {
namespace {

template <class Ours, class Stock>
Adaptive& replace(const Leaf& leaf) {
  auto* ours = new Ours(std::move(dynamic_cast<Stock&>(*leaf.index)));
  delete leaf.index;
  *leaf.slot = ours;
  if (leaf.id_map != nullptr) ours->core().ids.are_positions = true;
  return *ours;
}

}  // namespace

// The exact type: FAISS has subclasses of these that store their vectors in other ways.
bool has_subclass(const faiss::Index& index) {
  return typeid(index) == typeid(faiss::IndexIVFFlat) || typeid(index) == typeid(faiss::IndexIVFPQ);
}

bool can_upgrade(const faiss::Index& index) try {
  const std::vector<Leaf> found = leaves_of(&index);
  if (found.size() != 1 || !has_subclass(*found[0].index)) return false;
  check_space(*found[0].index);
  check_refinement(index);
  return true;
} catch (const faiss::FaissException&) {
  return false;
}

IndexMaintained& wrap_leaf(const Leaf& leaf) {
  auto* ivf = dynamic_cast<faiss::IndexIVF*>(leaf.index);
  if (ivf == nullptr)
    fail("%s cannot be maintained: it is not an IVF index",
         boost::core::demangle(typeid(*leaf.index).name()));
  auto* maintained = new IndexMaintained(ivf, IndexMaintained::Unprepared());
  maintained->own_fields = true;
  *leaf.slot = maintained;
  return *maintained;
}

void edit_leaf(std::unique_ptr<faiss::Index>& index, absl::FunctionRef<void(const Leaf&)> edit) {
  faiss::Index* root = index.release();
  const absl::Cleanup own_again = [&] { index.reset(root); };
  edit(replaceable_leaves(root).at(0));
}

Adaptive& replace_leaf(const Leaf& leaf) {
  const std::type_info& type = typeid(*leaf.index);
  if (!has_subclass(*leaf.index)) {
    fail(
        "%s cannot take a recall target: that needs an IndexIVFFlat or an IndexIVFPQ, or an "
        "IndexMaintained around another IVF index",
        boost::core::demangle(type.name()));
  }
  if (leaf.slot == nullptr) {
    fail("the IVF index is a shard, or not owned by its wrapper: upgrade it first, then wrap it");
  }
  if (type == typeid(faiss::IndexIVFPQ)) return replace<IndexIVFPQAPS, faiss::IndexIVFPQ>(leaf);
  return replace<IndexIVFFlatAPS, faiss::IndexIVFFlat>(leaf);
}

void upgrade_any(std::unique_ptr<faiss::Index>& index, bool maintained) {
  check_refinement(*index);
  const Leaf leaf = leaves_of(index.get())[0];
  const bool wraps = leaf.maintained() == nullptr &&
                     (maintained || (leaf.adaptive() == nullptr && !has_subclass(*leaf.index)));
  if (has_subclass(*leaf.index)) edit_leaf(index, replace_leaf);
  if (wraps) edit_leaf(index, wrap_leaf);
  adapt_wrappers(index);
  adaptive_in(*index)->core().prepare();
  if (wraps) find_layer<IndexMaintained>(*index)->maintainer().prepare();
}

faiss::Index* upgrade(faiss::Index* stock) {
  check_faiss_version();
  const std::vector<Leaf> found = replaceable_leaves(stock);
  check_refinement(*stock);
  std::vector<Adaptive*> made;
  made.reserve(found.size());  // Nothing may fail once the root is replaced.
  for (const Leaf& leaf : found) {
    if (leaf.adaptive() == nullptr) made.push_back(&replace_leaf(leaf));
  }
  adapt_wrappers(stock);
  for (Adaptive* leaf : made) leaf->core().prepare();
  return stock;
}

}  // namespace faiss_aps
