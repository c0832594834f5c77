// Walks through an index's wrappers, and applies their id maps and transforms.
#include "cli/index_description.h"

#include <faiss/IndexIVFIndependentQuantizer.h>
#include <faiss/IndexPreTransform.h>

#include <boost/core/demangle.hpp>
#include <ranges>
#include <utility>

#include "cli/reject.h"

namespace faiss_aps::cli {
namespace {

std::string type_name(const faiss::Index& index) {
  if (dynamic_cast<const faiss::IndexIDMap2*>(&index) != nullptr) return "IndexIDMap2";
  if (dynamic_cast<const faiss::IndexIDMap*>(&index) != nullptr) return "IndexIDMap";
  const std::string name = boost::core::demangle(typeid(index).name());
  return name.substr(name.rfind(':') + 1);
}

}  // namespace

IndexDescription::IndexDescription(faiss::Index& index) : outer(&index), leaf(&index) {
  for (;; leaf = *slot) {
    layers.push_back(type_name(*leaf));
    if (auto* ids = dynamic_cast<faiss::IndexIDMap*>(leaf)) {
      id_maps.push_back(ids);
      slot = &ids->index;
    } else if (auto* chain = dynamic_cast<faiss::IndexPreTransform*>(leaf)) {
      transforms.insert(transforms.end(), chain->chain.begin(), chain->chain.end());
      slot = &chain->index;
    } else if (auto* refining = dynamic_cast<faiss::IndexRefine*>(leaf)) {
      if (refine == nullptr) refine = refining;
      slot = &refining->base_index;
    } else {
      break;
    }
  }
  maintained = dynamic_cast<IndexMaintained*>(leaf);
  adaptive = maintained != nullptr ? &maintained->settings() : dynamic_cast<Adaptive*>(leaf);
  ivf = adaptive != nullptr ? &adaptive->ivf() : dynamic_cast<faiss::IndexIVF*>(leaf);
  if (ivf != nullptr) quantizer = ivf->quantizer;
  if (auto* apart = dynamic_cast<faiss::IndexIVFIndependentQuantizer*>(leaf)) {
    ivf = apart->index_ivf;
    quantizer = apart->quantizer;
  }
  if (ivf != nullptr && ivf != leaf) layers.push_back(type_name(*ivf));
}

idx_t IndexDescription::label(idx_t id) const {
  for (const faiss::IndexIDMap* ids : std::views::reverse(id_maps)) {
    if (id < 0 || std::cmp_greater_equal(id, ids->id_map.size())) {
      reject(
          "the index's id map has %d entries, but its lists refer to entry %d, so its labels are "
          "wrong. Stock FAISS does that on removing from an IVF index under IDMap: build it again",
          ids->id_map.size(), id);
    }
    id = ids->id_map[id];
  }
  return id;
}

Vectors IndexDescription::transformed(Vectors rows, size_t skipped) const {
  for (size_t i = 0; i + skipped < transforms.size(); ++i) {
    Vectors next(rows.rows, transforms[i]->d_out);
    transforms[i]->apply_noalloc(rows.n(), rows[0], next[0]);
    rows = std::move(next);
  }
  return rows;
}

bool IndexDescription::normalises() const {
  return !transforms.empty() &&
         dynamic_cast<const faiss::NormalizationTransform*>(transforms[0]) != nullptr;
}

bool IndexDescription::keeps_neighbours(size_t skipped) const {
  for (size_t i = normalises() ? 1 : 0; i + skipped < transforms.size(); ++i) {
    const auto* linear = dynamic_cast<const faiss::LinearTransform*>(transforms[i]);
    if (linear == nullptr || !linear->is_orthonormal || linear->d_out != linear->d_in ||
        (linear->have_bias && outer->metric_type != faiss::METRIC_L2))
      return false;
  }
  return true;
}

}  // namespace faiss_aps::cli
