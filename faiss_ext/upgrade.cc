#include "faiss_ext/upgrade.h"

#include <boost/core/demangle.hpp>
#include <typeinfo>
#include <utility>

#include "faiss_aps/faiss_aps.h"
#include "faiss_ext/engine.h"
#include "faiss_ext/error.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

template <class Ours, class Stock>
Adaptive& replace(const Leaf& leaf) {
  auto* ours = new Ours(std::move(dynamic_cast<Stock&>(*leaf.index)));
  delete leaf.index;
  *leaf.slot = ours;
  if (leaf.id_map != nullptr) ours->engine().number_by_position();
  return *ours;
}

}  // namespace

Adaptive& replace_leaf(const Leaf& leaf) {
  // The exact type: FAISS has subclasses of these that store their vectors in other ways.
  const std::type_info& type = typeid(*leaf.index);
  if (type != typeid(faiss::IndexIVFFlat) && type != typeid(faiss::IndexIVFPQ)) {
    fail("%s cannot take a recall target: that needs an IndexIVFFlat or an IndexIVFPQ",
         boost::core::demangle(type.name()));
  }
  if (leaf.slot == nullptr) {
    fail("the IVF index is a shard, or not owned by its wrapper: upgrade it first, then wrap it");
  }
  check_space(*leaf.index);
  if (type == typeid(faiss::IndexIVFPQ)) return replace<IndexIVFPQAPS, faiss::IndexIVFPQ>(leaf);
  return replace<IndexIVFFlatAPS, faiss::IndexIVFFlat>(leaf);
}

faiss::Index* upgrade(faiss::Index* stock) {
  for (const Leaf& leaf : leaves(stock)) {
    if (leaf.adaptive() == nullptr) replace_leaf(leaf).engine().prepare();
  }
  return stock;
}

}  // namespace faiss_aps
