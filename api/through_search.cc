// Takes one search's settings down through the wrappers, in the form that each layer accepts.
#include <faiss/IndexFlat.h>
#include <faiss/IndexHNSW.h>
#include <faiss/IndexIDMap.h>
#include <faiss/IndexIVFIndependentQuantizer.h>
#include <faiss/IndexIVFPQFastScan.h>
#include <faiss/IndexNSG.h>
#include <faiss/impl/AuxIndexStructures.h>
#include <faiss/impl/ThreadedIndex.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <span>

#include "api/through.h"
#include "api/wrappers.h"
#include "faiss_aps/faiss_aps.h"
#include "faiss_ext/error.h"
#include "faiss_ext/index/core.h"

namespace faiss_aps::through {
namespace {

// A search for the k nearest or, if `in_range` is set, for all within the radius.
struct Query {
  idx_t n;
  const float* x;
  idx_t k = 0;
  float* distances = nullptr;
  idx_t* labels = nullptr;
  float* vectors = nullptr;
  float radius = 0;
  faiss::RangeSearchResult* in_range = nullptr;

  void put_to(const faiss::Index& index, const faiss::SearchParameters* params) const {
    if (in_range != nullptr) {
      index.range_search(n, x, radius, in_range, params);
    } else if (vectors != nullptr) {
      index.search_and_reconstruct(n, x, k, distances, labels, vectors, params);
    } else {
      index.search(n, x, k, distances, labels, params);
    }
  }

  std::span<idx_t> found() const {
    return in_range != nullptr ? std::span(in_range->labels, in_range->lims[n])
                               : std::span(labels, n * k);
  }
};

// A copy of all that the caller's parameters say, however they are nested.
struct Settings {
  SearchParametersAPS leaf;
  bool stock_ivf = false;  // They were a SearchParametersIVF, whose nprobe of 1 may be no choice.
  std::optional<float> k_factor;

  void read(const faiss::SearchParameters* params) {
    if (params == nullptr) return;
    faiss::IDSelector* selector = params->sel != nullptr ? params->sel : leaf.sel;
    if (const auto* ours = dynamic_cast<const SearchParametersAPS*>(params)) {
      leaf = *ours;
    } else if (const auto* ivf = dynamic_cast<const faiss::SearchParametersIVF*>(params)) {
      static_cast<faiss::SearchParametersIVF&>(leaf) = *ivf;
      stock_ivf = true;
    }
    leaf.sel = selector;
    if (const auto* refine = dynamic_cast<const faiss::IndexRefineSearchParameters*>(params)) {
      k_factor = refine->k_factor;
      read(refine->base_index_params);
    } else if (const auto* outer =
                   dynamic_cast<const faiss::SearchParametersPreTransform*>(params)) {
      read(outer->index_params);
    }
  }
};

// Has a stock IVF index fail here, and not in a parallel region, where that ends the program.
void check_stock_ivf(const faiss::IndexIVF& ivf, const Query& query,
                     const SearchParametersAPS& settings) {
  if (query.in_range != nullptr && settings.max_codes != 0)
    fail("the stock range search takes no max_codes: limit it with nprobe");
  if (dynamic_cast<const faiss::IndexIVFFastScan*>(&ivf) != nullptr) {
    // Before FAISS 1.13, its tables are sized by the index's nprobe.
    const bool residual = ivf.by_residual && typeid(ivf) == typeid(faiss::IndexIVFPQFastScan);
    if (FAISS_VERSION_MINOR < 13 && residual && settings.nprobe != ivf.nprobe)
      fail("this FAISS takes no nprobe in a call to a residual fast-scan index: set the index's");
    return;
  }
  delete ivf.get_InvertedListScanner(false, settings.sel);
  for (size_t list = 0; query.vectors != nullptr && list < ivf.nlist; ++list) {
    if (ivf.invlists->list_size(list) == 0) continue;
    ivf.reconstruct_from_offset(static_cast<idx_t>(list), 0, std::vector<float>(ivf.d).data());
    break;
  }
}

// Searches an index with no id map, giving its leaf `params`.
void search_refined(const faiss::Index& index, const Query& query, const Settings& settings,
                    faiss::SearchParameters* params) {
  const auto* refine = find_layer<faiss::IndexRefine>(index);
  if (refine == nullptr) {
    query.put_to(index, params);
    return;
  }
  if (settings.leaf.recall_target || settings.leaf.confidence) check_refinement(*refine);
  // More candidates are of no use if the leaf ranks them as the refinement would.
  const Leaf leaf = leaves_of(refine).at(0);
  const Adaptive* ours = leaf.adaptive();
  const bool ranked =
      ours != nullptr && settings.leaf.adaptive.value_or(ours->adaptive) &&
      (!ours->core().storage.codec->lossy() || ours->core().storage.originals != nullptr) &&
      !leaf.loses_neighbours();
  RefineParameters nested;
  nested.k_factor = settings.k_factor.value_or(ranked ? 1 : refine->k_factor);
  nested.base_index_params = params;
  query.put_to(index, &nested);
}

// A fast scan holds the radius in 16 bits, which wrap around. So this asks for ever more
// neighbours, until one is out of range.
void range_by_search(const faiss::Index& index, const Query& query, Settings settings) {
  constexpr idx_t kFirstK = 64;
  const float sign = faiss::is_similarity_metric(index.metric_type) ? -1 : 1;
  faiss::RangeSearchPartialResult all(query.in_range);
  for (idx_t row = 0; row < query.n; ++row) {
    std::vector<float> distances;
    std::vector<idx_t> labels;
    idx_t count = 0;
    for (idx_t k = kFirstK; count == std::ssize(labels); k *= 4) {
      distances.resize(k);
      labels.resize(k);
      search_refined(index, {1, query.x + row * index.d, k, distances.data(), labels.data()},
                     settings, &settings.leaf);
      count = 0;
      while (count < k && labels[count] >= 0 && sign * distances[count] < sign * query.radius)
        ++count;
    }
    faiss::RangeQueryResult& found = all.new_result(row);
    for (idx_t i = 0; i < count; ++i) found.add(distances[i], labels[i]);
  }
  all.set_lims();
  query.in_range->do_allocation();
  all.copy_result();
}

void search_stock(const faiss::Index& index, const Query& query, Settings settings) {
  SearchParametersAPS& given = settings.leaf;
  if (given.recall_target || given.confidence || given.adaptive.value_or(false) ||
      given.stats != nullptr) {
    fail(
        "this index takes no recall target and keeps no statistics: build it with the factory "
        "token \"APS\", or upgrade it");
  }
  check_stock_input(index, query.n, query.x, "search for");
  if (const auto* ivf = find_layer<faiss::IndexIVF>(index)) {
    if (given.nprobe == 0) given.nprobe = ivf->nprobe;
    check_stock_ivf(*ivf, query, given);
    if (given.max_codes == 0) given.max_codes = ivf->max_codes;
    if (query.in_range != nullptr && dynamic_cast<const faiss::IndexIVFFastScan*>(ivf) != nullptr) {
      range_by_search(index, query, settings);
    } else {
      search_refined(index, query, settings, &given);
    }
    return;
  }
  if (given.nprobe > (settings.stock_ivf ? 1 : 0) || given.max_codes != 0)
    fail("nprobe and max_codes are for IVF indexes, and this index is not one");
  // With nothing to search, several of FAISS's indexes crash or leave the answer unwritten.
  const auto* range = dynamic_cast<const faiss::IDSelectorRange*>(given.sel);
  if (index.ntotal == 0 ||
      (range != nullptr && find_layer<faiss::IndexFlat>(index) != nullptr &&
       std::max<idx_t>(range->imin, 0) >= std::min(range->imax, index.ntotal))) {
    const float worst = std::numeric_limits<float>::max();
    std::fill_n(query.distances, query.n * query.k,
                faiss::is_similarity_metric(index.metric_type) ? -worst : worst);
    std::ranges::fill(query.found(), -1);
    if (query.vectors != nullptr)
      std::fill_n(query.vectors, query.n * query.k * index.d, std::nanf(""));
    return;
  }
  if (const auto* nsg = find_layer<faiss::IndexNSG>(index);
      nsg != nullptr && std::max<idx_t>(query.k, nsg->nsg.search_L) > index.ntotal) {
    fail("an NSG index of %d vectors is too small for its search_L, or for k", index.ntotal);
  }
  faiss::SearchParameters* params = given.sel != nullptr ? &given : nullptr;
  faiss::SearchParametersHNSW for_graph;
  if (const auto* graph = find_layer<faiss::IndexHNSW>(index)) {
    for_graph.efSearch = graph->hnsw.efSearch;
    for_graph.sel = given.sel;
    params = &for_graph;
  }
  search_refined(index, query, settings, params);
}

// FAISS's id map writes to the parameters, drops them from a range search, and hides its ids from a
// refinement. So a search goes round it, and round any transform on the way there.
void descend(const faiss::Index& index, Query query, Settings settings) {
  if (const auto* ids = dynamic_cast<const faiss::IndexIDMap*>(&index)) {
    faiss::IDSelector*& selector = settings.leaf.sel;
    faiss::IDSelectorTranslated translated(ids->id_map, selector);
    // As in FAISS, the caller may have translated it.
    if (selector != nullptr && dynamic_cast<faiss::IDSelectorTranslated*>(selector) == nullptr)
      selector = &translated;
    descend(*ids->index, query, settings);
    for (idx_t& label : query.found()) label = label < 0 ? label : ids->id_map[label];
  } else if (const auto* outer = dynamic_cast<const faiss::IndexPreTransform*>(&index);
             outer != nullptr && find_layer<faiss::IndexIDMap>(index) != nullptr) {
    std::vector<float> buffer;
    query.x = Leaf{.transforms = {outer}}.transform(query.n, query.x, buffer);
    float* vectors = query.vectors;
    std::vector<float> inner(vectors != nullptr ? query.n * query.k * outer->index->d : 0);
    if (vectors != nullptr) query.vectors = inner.data();
    descend(*outer->index, query, settings);
    if (vectors != nullptr) outer->reverse_chain(query.n * query.k, inner.data(), vectors);
  } else if (adaptive_in(index) == nullptr) {
    search_stock(index, query, settings);
  } else {
    faiss::SearchParametersIVF stock = settings.leaf;
    search_refined(index, query, settings, settings.stock_ivf ? &stock : &settings.leaf);
  }
}

// Whether the search has no need of descend(), or cannot use it.
bool goes_straight(const faiss::Index& index, const faiss::SearchParameters* params) {
  // Most indexes are bare, and the casts on the way down would add 2% to a short search.
  if (typeid(index) == typeid(IndexMaintained) || typeid(index) == typeid(IndexIVFFlatAPS))
    return true;
  return adaptive_in(index) == nullptr &&
         (dynamic_cast<const faiss::SearchParametersHNSW*>(params) != nullptr ||
          find_layer<faiss::ThreadedIndex<faiss::Index>>(index) != nullptr ||
          find_layer<faiss::IndexIVFIndependentQuantizer>(index) != nullptr);
}

void run(const faiss::Index& index, const Query& query, const faiss::SearchParameters* params) {
  if (query.n == 0) return;
  if (query.n < 0 || query.x == nullptr)
    fail("cannot search for %d queries at %p", query.n, query.x);
  if (query.in_range == nullptr && query.k < 1) fail("k is %d, and must be at least 1", query.k);
  if (goes_straight(index, params)) {
    query.put_to(index, params);
  } else {
    Settings settings;
    settings.read(params);
    descend(index, query, settings);
  }
}

}  // namespace

void search(const faiss::Index& index, idx_t n, const float* x, idx_t k, float* distances,
            idx_t* labels, float* vectors, const faiss::SearchParameters* params) {
  run(index, {n, x, k, distances, labels, vectors}, params);
}

void range_search(const faiss::Index& index, idx_t n, const float* x, float radius,
                  faiss::RangeSearchResult& result, const faiss::SearchParameters* params) {
  run(index, {.n = n, .x = x, .radius = radius, .in_range = &result}, params);
}

}  // namespace faiss_aps::through
