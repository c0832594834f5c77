#include <faiss/IndexHNSW.h>
#include <faiss/IndexIDMap.h>
#include <faiss/IndexRefine.h>
#include <faiss/impl/AuxIndexStructures.h>

#include <optional>
#include <span>

#include "api/layers.h"
#include "api/through.h"
#include "faiss_aps/faiss_aps.h"
#include "faiss_ext/error.h"

namespace faiss_aps::through {
namespace {

// One search's settings, in the form that each layer accepts. FAISS's wrappers each want parameters
// of their own type, and its id map drops them from a range search and hides its ids from a
// refinement. So a search goes round the id map, and nests the rest.
class Nested {
 public:
  Nested(const faiss::Index& root, const SearchParametersAPS* settings) : index_(&root) {
    // Most indexes are bare, and the casts below would add 2% to a short search.
    const std::type_info& type = typeid(root);
    const bool bare = type == typeid(IndexMaintained) || type == typeid(IndexIVFFlatAPS);
    if (bare) {
      parameters_ = settings;
      return;
    }
    id_map_ = dynamic_cast<const faiss::IndexIDMap*>(&root);
    if (id_map_ != nullptr) index_ = id_map_->index;
    if (settings != nullptr) nest(*settings);
  }
  Nested(const Nested&) = delete;
  Nested& operator=(const Nested&) = delete;

  // What to search, and with what.
  const faiss::Index& index() const { return *index_; }
  const faiss::SearchParameters* parameters() const { return parameters_; }

  // Turns the labels that index() gave into the user's ids.
  void translate(std::span<idx_t> labels) const {
    if (id_map_ == nullptr) return;
    for (idx_t& label : labels) label = label < 0 ? label : id_map_->id_map[label];
  }

 private:
  void nest(const SearchParametersAPS& settings) {
    ours_ = settings;
    if (id_map_ != nullptr && ours_.sel != nullptr)
      ours_.sel = &translated_.emplace(id_map_->id_map, settings.sel);
    parameters_ = refine_.base_index_params = for_innermost();
    if (const auto* refine = find_layer<faiss::IndexRefine>(*index_)) {
      refine_.k_factor = refine->k_factor;
      parameters_ = &refine_;
    }
  }

  faiss::SearchParameters* for_innermost() {
    if (takes_target(*index_)) return &ours_;
    if (ours_.recall_target || ours_.confidence || ours_.adaptive.value_or(false) ||
        ours_.stats != nullptr) {
      fail(
          "this index takes no recall target and keeps no statistics: build it with the factory "
          "token \"APS\", or upgrade it");
    }
    if (const auto* ivf = find_layer<faiss::IndexIVF>(*index_)) {
      if (ours_.nprobe == 0) ours_.nprobe = ivf->nprobe;
      if (ours_.max_codes == 0) ours_.max_codes = ivf->max_codes;
      return &ours_;
    }
    if (ours_.nprobe != 0 || ours_.max_codes != 0)
      fail("nprobe and max_codes are for IVF indexes, and this index is not one");
    if (const auto* graph = find_layer<faiss::IndexHNSW>(*index_)) {
      graph_.efSearch = graph->hnsw.efSearch;
      graph_.sel = ours_.sel;
      return &graph_;
    }
    return ours_.sel != nullptr ? &ours_ : nullptr;
  }

  const faiss::Index* index_;
  const faiss::IndexIDMap* id_map_ = nullptr;
  const faiss::SearchParameters* parameters_ = nullptr;
  SearchParametersAPS ours_;
  faiss::SearchParametersHNSW graph_;
  faiss::IndexRefineSearchParameters refine_;
  std::optional<faiss::IDSelectorTranslated> translated_;
};

}  // namespace

void search(const faiss::Index& index, idx_t n, const float* x, idx_t k, float* distances,
            idx_t* labels, float* vectors, const SearchParametersAPS* settings) {
  if (n == 0) return;
  const Nested call(index, settings);
  if (vectors != nullptr) {
    call.index().search_and_reconstruct(n, x, k, distances, labels, vectors, call.parameters());
  } else {
    call.index().search(n, x, k, distances, labels, call.parameters());
  }
  call.translate({labels, labels + n * k});
}

void range_search(const faiss::Index& index, idx_t n, const float* x, float radius,
                  faiss::RangeSearchResult& result, const SearchParametersAPS* settings) {
  if (n == 0) return;
  const Nested call(index, settings);
  call.index().range_search(n, x, radius, &result, call.parameters());
  call.translate({result.labels, result.lims[n]});
}

}  // namespace faiss_aps::through
