#include "python/src/call.h"

#include "python/src/arrays.h"
#include "python/src/layers.h"

namespace faiss_aps::python {

Call::Call(faiss::Index& root, const SearchParametersAPS* settings)
    : id_map_(dynamic_cast<faiss::IndexIDMap*>(&root)),
      index_(id_map_ != nullptr ? id_map_->index : &root) {
  if (settings == nullptr) return;
  ours_ = *settings;
  if (id_map_ != nullptr && ours_.sel != nullptr)
    ours_.sel = &translated_.emplace(id_map_->id_map, settings->sel);
  parameters_ = for_innermost();
  const auto* refine = find_layer<faiss::IndexRefine>(*index_);
  if (refine == nullptr) return;
  refine_.k_factor = refine->k_factor;
  refine_.base_index_params = parameters_;
  parameters_ = &refine_;
}

faiss::SearchParameters* Call::for_innermost() {
  if (takes_target(*index_)) return &ours_;
  if (ours_.recall_target || ours_.confidence || ours_.adaptive.value_or(false) ||
      ours_.stats != nullptr) {
    refuse(
        "this index takes no recall target and keeps no statistics: build it with the factory "
        "token \"APS\", or pass it to faiss_aps.upgrade");
  }
  if (const auto* ivf = find_layer<faiss::IndexIVF>(*index_)) {
    if (ours_.nprobe == 0) ours_.nprobe = ivf->nprobe;
    if (ours_.max_codes == 0) ours_.max_codes = ivf->max_codes;
    return &ours_;
  }
  if (ours_.nprobe != 0 || ours_.max_codes != 0)
    refuse("nprobe and max_codes are for IVF indexes, and this index is not one");
  if (const auto* graph = find_layer<faiss::IndexHNSW>(*index_)) {
    graph_.efSearch = graph->hnsw.efSearch;
    graph_.sel = ours_.sel;
    return &graph_;
  }
  return ours_.sel != nullptr ? &ours_ : nullptr;
}

void Call::translate(std::span<idx_t> labels) const {
  if (id_map_ == nullptr) return;
  for (idx_t& label : labels) label = label < 0 ? label : id_map_->id_map[label];
}

}  // namespace faiss_aps::python
