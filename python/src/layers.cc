#include "python/src/layers.h"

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

faiss::IndexIVF& ivf_in(faiss::Index& index) {
  return required<faiss::IndexIVF>(index, "this needs an IVF index, and this index is not one");
}

Adaptive& settings_in(faiss::Index& index) {
  if (Adaptive* settings = adaptive_in(index)) return *settings;
  throw nanobind::attribute_error(
      "this index takes no recall target: build it with the factory token \"APS\", or pass it to "
      "faiss_aps.upgrade");
}

IndexMaintained& maintained_in(faiss::Index& index) {
  return required<IndexMaintained>(index,
                                   "this index is not maintained: build it with the factory prefix "
                                   "\"Maintain,\", or pass it to faiss_aps.IndexMaintained");
}

}  // namespace faiss_aps::python
