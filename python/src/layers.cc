#include "python/src/layers.h"

#include <faiss/IndexIDMap.h>
#include <faiss/IndexPreTransform.h>
#include <faiss/IndexRefine.h>
#include <nanobind/nanobind.h>

namespace faiss_aps::python {
namespace {

template <class Layer>
Layer& required(faiss::Index& index, const char* otherwise) {
  auto* layer = find_layer<Layer>(index);
  if (layer == nullptr) throw nanobind::attribute_error(otherwise);
  return *layer;
}

}  // namespace

faiss::Index* inside(faiss::Index& index) {
  if (auto* ids = dynamic_cast<faiss::IndexIDMap*>(&index)) return ids->index;
  if (auto* transform = dynamic_cast<faiss::IndexPreTransform*>(&index)) return transform->index;
  if (auto* refine = dynamic_cast<faiss::IndexRefine*>(&index)) return refine->base_index;
  if (auto* maintained = dynamic_cast<IndexMaintained*>(&index)) return maintained->index;
  return nullptr;
}

bool takes_target(faiss::Index& index) {
  return find_layer<IndexMaintained>(index) != nullptr || find_layer<Adaptive>(index) != nullptr;
}

faiss::IndexIVF& ivf_in(faiss::Index& index) {
  return required<faiss::IndexIVF>(index, "this needs an IVF index, and this index is not one");
}

Adaptive& settings_in(faiss::Index& index) {
  if (const auto* maintained = find_layer<IndexMaintained>(index)) return maintained->settings();
  return required<Adaptive>(index,
                            "this index takes no recall target: build it with the factory token "
                            "\"APS\", or pass it to faiss_aps.upgrade");
}

IndexMaintained& maintained_in(faiss::Index& index) {
  return required<IndexMaintained>(index,
                                   "this index is not maintained: build it with the factory prefix "
                                   "\"Maintain,\", or pass it to faiss_aps.IndexMaintained");
}

}  // namespace faiss_aps::python
