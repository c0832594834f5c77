// Thin subclasses of FAISS's wrappers, for an index with a recall target. They pass every setting
// down, and a refinement lends its vectors to the leaf. FAISS saves them as its own.
#include <absl/cleanup/cleanup.h>
#include <faiss/IndexFlatCodes.h>
#include <faiss/IndexIDMap.h>

#include <algorithm>
#include <typeinfo>
#include <utility>

#include "api/through.h"
#include "api/upgrade.h"
#include "faiss_ext/error.h"
#include "faiss_ext/index/core.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

template <class Stock>
struct Forwarding : Stock {
  explicit Forwarding(const Stock& stock) : Stock(stock) {}

  void search(idx_t n, const float* x, idx_t k, float* distances, idx_t* labels,
              const faiss::SearchParameters* params) const override {
    is_nested(params) ? Stock::search(n, x, k, distances, labels, params)
                      : through::search(*this, n, x, k, distances, labels, nullptr, params);
  }

  void search_and_reconstruct(idx_t n, const float* x, idx_t k, float* distances, idx_t* labels,
                              float* vectors,
                              const faiss::SearchParameters* params) const override {
    is_nested(params) ? Stock::search_and_reconstruct(n, x, k, distances, labels, vectors, params)
                      : through::search(*this, n, x, k, distances, labels, vectors, params);
  }

  void range_search(idx_t n, const float* x, float radius, faiss::RangeSearchResult* result,
                    const faiss::SearchParameters* params) const override {
    is_nested(params) ? Stock::range_search(n, x, radius, result, params)
                      : through::range_search(*this, n, x, radius, *result, params);
  }

 private:
  static bool is_nested(const faiss::SearchParameters* params) {
    return dynamic_cast<const through::RefineParameters*>(params) != nullptr;
  }
};

// Other stores may not be able to give a vector back, or to undo an add.
bool can_lend(const faiss::IndexRefine& refine) {
  return dynamic_cast<const faiss::IndexFlatCodes*>(refine.refine_index) != nullptr;
}

// Has a leaf with lossy codes re-rank with the refinement's vectors, unless it keeps its own.
void lend_vectors(const faiss::IndexRefine& refine) {
  const Leaf leaf = leaves_of(&refine)[0];
  const Core& core = leaf.adaptive()->core();
  if (!can_lend(refine) || !core.storage.codec->lossy() ||
      (core.storage.originals != nullptr && !core.storage.originals->from_host()))
    return;
  leaf.exclusively([&] {
    leaf.adaptive()->supply_originals([leaf, store = refine.refine_index](idx_t id, float* out) {
      std::vector<float> vector(leaf.transforms.empty() ? 0 : store->d);
      store->reconstruct_n(id, 1, vector.empty() ? out : vector.data());
      if (!vector.empty())
        std::copy_n(leaf.transform(1, vector.data(), vector), leaf.index->d, out);
    });
  });
}

template <class Stock>
struct Lending : Forwarding<Stock> {
  using Forwarding<Stock>::Forwarding;

  // Background maintenance reads through the transforms, which FAISS frees before the leaf.
  ~Lending() override {
    auto* maintained = this->own_fields ? find_layer<IndexMaintained>(*this->base_index) : nullptr;
    if (maintained != nullptr) maintained->set_background(false);
  }

  // The store is filled first, since the leaf may read the new vectors as it takes them.
  void add(idx_t n, const float* x) override {
    if (!can_lend(*this)) {
      Stock::add(n, x);
      return;
    }
    if (!this->is_trained) fail("the index is not trained: call train() first");
    check_vectors(n, x, this->d, "add");
    const Leaf leaf = leaves_of(this)[0];
    faiss::Index& store = *this->refine_index;
    leaf.exclusively([&] { store.add(n, x); });
    const absl::Cleanup keep_only_those_taken = [&] {
      this->ntotal = leaf.index->ntotal;
      if (store.ntotal == this->ntotal) return;
      leaf.exclusively(
          [&] { store.remove_ids(faiss::IDSelectorRange(this->ntotal, store.ntotal)); });
    };
    this->base_index->add(n, x);
  }
};

// Tools show an index's class, so these have the names of FAISS's.
struct IndexRefine final : Lending<faiss::IndexRefine> {
  using Lending::Lending;
};
struct IndexRefineFlat final : Lending<faiss::IndexRefineFlat> {
  using Lending::Lending;
};

// The leaf's check comes too late: a transform may have hidden a bad row, or been trained on it.
struct IndexPreTransform final : faiss::IndexPreTransform {
  explicit IndexPreTransform(const faiss::IndexPreTransform& stock)
      : faiss::IndexPreTransform(stock) {}

  void train(idx_t n, const float* x) override {
    check_vectors(n, x, d, "train on");
    faiss::IndexPreTransform::train(n, x);
  }
  void add(idx_t n, const float* x) override {
    check_vectors(n, x, d, "add");
    faiss::IndexPreTransform::add(n, x);
  }
  void add_with_ids(idx_t n, const float* x, const idx_t* ids) override {
    check_vectors(n, x, d, "add");
    faiss::IndexPreTransform::add_with_ids(n, x, ids);
  }
};

struct NormalizationTransform final : faiss::NormalizationTransform {
  using faiss::NormalizationTransform::NormalizationTransform;

  void apply_noalloc(idx_t n, const float* x, float* out) const override {
    std::copy_n(x, n * d_in, out);
    normalise(n, out, d_in);
  }
};

void replace_normalizations(faiss::Index& index) {
  auto* outer = dynamic_cast<faiss::IndexPreTransform*>(&index);
  if (outer == nullptr) return;
  for (faiss::VectorTransform*& step : outer->chain) {
    if (typeid(*step) == typeid(faiss::NormalizationTransform) &&
        static_cast<faiss::NormalizationTransform*>(step)->norm == 2)
      delete std::exchange(step, new NormalizationTransform(step->d_in));
  }
}

// FAISS's copies are shallow, so the copy takes over what the original owned.
template <class Stock, class Ours = Forwarding<Stock>>
void replace(faiss::Index*& index) {
  if (typeid(*index) != typeid(Stock)) return;
  auto* stock = static_cast<Stock*>(index);
  index = new Ours(*stock);
  stock->own_fields = false;
  if constexpr (requires { stock->own_refine_index; }) stock->own_refine_index = false;
  delete stock;
}

}  // namespace

bool adapt_wrappers(faiss::Index*& index) {
  const Link link = link_in(*index);
  if (link.slot == nullptr) return adaptive_in(*index) != nullptr;
  if (link.owned) replace_normalizations(*index);
  if (!link.owned || !adapt_wrappers(*link.slot)) return false;
  if (dynamic_cast<faiss::IndexIDMap*>(index) != nullptr)
    adaptive_in(*index)->core().ids.are_positions = true;
  if (typeid(*index) == typeid(faiss::IndexRefine) ||
      typeid(*index) == typeid(faiss::IndexRefineFlat))
    lend_vectors(static_cast<faiss::IndexRefine&>(*index));
  replace<faiss::IndexPreTransform, IndexPreTransform>(index);
  replace<faiss::IndexIDMap>(index);
  replace<faiss::IndexIDMap2>(index);
  replace<faiss::IndexRefine, IndexRefine>(index);
  replace<faiss::IndexRefineFlat, IndexRefineFlat>(index);
  return true;
}

void adapt_wrappers(std::unique_ptr<faiss::Index>& index) {
  faiss::Index* root = index.release();
  const absl::Cleanup own_again = [&] { index.reset(root); };
  adapt_wrappers(root);
}

}  // namespace faiss_aps
