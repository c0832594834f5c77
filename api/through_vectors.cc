#include <faiss/IndexFlatCodes.h>
#include <faiss/IndexIDMap.h>
#include <faiss/IndexIVFFastScan.h>

#include <limits>
#include <vector>

#include "api/through.h"
#include "api/wrappers.h"
#include "faiss_aps/maintenance.h"
#include "faiss_ext/error.h"
#include "faiss_ext/index/writing.h"
#include "faiss_ext/validation.h"

namespace faiss_aps::through {
namespace {

// FAISS's wrappers have no call that replaces vectors, so this takes them through the transforms.
void replace(faiss::Index& index, idx_t n, const float* x, const idx_t* ids, bool must_exist) {
  if (auto* maintained = dynamic_cast<IndexMaintained*>(&index)) {
    must_exist ? maintained->update_vectors(n, ids, x) : maintained->upsert(n, x, ids);
  } else if (auto* outer = dynamic_cast<faiss::IndexPreTransform*>(&index)) {
    check_vectors(n, x, index.d, "update with");
    std::vector<float> buffer;
    replace(*outer->index, n, Leaf{.transforms = {outer}}.transform(n, x, buffer), ids, must_exist);
    outer->ntotal = outer->index->ntotal;
  } else if (auto* ivf = dynamic_cast<faiss::IndexIVF*>(&index); ivf != nullptr && must_exist) {
    if (n > std::numeric_limits<int>::max()) fail("%d rows are too many for one update", n);
    ivf->update_vectors(static_cast<int>(n), ids, x);
  } else if (auto* ours = dynamic_cast<Adaptive*>(&index)) {
    ours->ivf().set_direct_map_type(faiss::DirectMap::Hashtable);
    writing::update(ours->core(), n, ids, x, false);
  } else {
    fail("cannot %s, and no id map or refinement. Remove the ids, then add them",
         must_exist
             ? "update: that needs an IVF index"
             : "upsert: that needs an index with \"APS\" or \"Maintain\" in its factory string");
  }
}

// Where ids are positions, FAISS does not check them.
void check_position(const faiss::Index& index, idx_t id) {
  const bool keeps_ids = find_layer<faiss::IndexIDMap>(index) != nullptr ||
                         (find_layer<faiss::IndexIVF>(index) != nullptr &&
                          find_layer<faiss::IndexRefine>(index) == nullptr);
  if (!keeps_ids && (id < 0 || id >= index.ntotal))
    fail("id %d is not in the index, which holds %d vectors", id, index.ntotal);
}

}  // namespace

void check_stock_input(const faiss::Index& index, idx_t n, const float* x, const char* action) {
  if (adaptive_in(index) != nullptr) return;
  if (!index.is_trained) fail("the index is not trained: call train() first");
  // A plain scan comes to no harm, and one of its metrics is made for NaN.
  if (find_layer<faiss::IndexFlatCodes>(index) == nullptr) check_vectors(n, x, index.d, action);
}

void add(faiss::Index& index, idx_t n, const float* x, const idx_t* ids) {
  if (n == 0 && index.is_trained) return;  // `ids` may then be null for want of rows.
  check_stock_input(index, n, x, "add");
  ids != nullptr ? index.add_with_ids(n, x, ids) : index.add(n, x);
}

void upsert(faiss::Index& index, idx_t n, const float* x, const idx_t* ids) {
  replace(index, n, x, ids, false);
}

void update(faiss::Index& index, idx_t n, const float* x, const idx_t* ids) {
  check_stock_input(index, n, x, "update with");
  replace(index, n, x, ids, true);
}

void check_ids_survive(const faiss::Index& index, const char* action) {
  if (adaptive_in(index) != nullptr || find_layer<faiss::IndexIVF>(index) == nullptr ||
      find_layer<faiss::IndexIDMap>(index) == nullptr)
    return;
  fail(
      "%s an id map around a stock IVF index would mix up its ids: upgrade the index first, or "
      "build it without \"IDMap\", as IVF indexes keep ids",
      action);
}

size_t remove(faiss::Index& index, const faiss::IDSelector& selector) {
  auto* ivf = adaptive_in(index) != nullptr ? nullptr : find_layer<faiss::IndexIVF>(index);
  if (ivf == nullptr) return index.remove_ids(selector);
  check_ids_survive(index, "removing from");
  // With a hash table, a stock index takes its ids only as an array.
  const auto* batch = dynamic_cast<const faiss::IDSelectorBatch*>(&selector);
  if (batch != nullptr && ivf->direct_map.type == faiss::DirectMap::Hashtable) {
    const std::vector<idx_t> ids(batch->set.begin(), batch->set.end());
    return index.remove_ids(faiss::IDSelectorArray(ids.size(), ids.data()));
  }
  if (dynamic_cast<faiss::IndexIVFFastScan*>(ivf) == nullptr) return index.remove_ids(selector);
  // Before FAISS 1.14, fast-scan lists do not count what they remove.
  const size_t before = ivf->invlists->compute_ntotal();
  index.remove_ids(selector);
  const size_t after = ivf->invlists->compute_ntotal();
  for (faiss::Index* at = &index; at != nullptr; at = inside(*at))
    at->ntotal = static_cast<idx_t>(after);
  return before - after;
}

void reconstruct(const faiss::Index& index, idx_t id, float* vector) {
  check_position(index, id);
  index.reconstruct(id, vector);
}

void reconstruct_n(const faiss::Index& index, idx_t first, idx_t n, float* vectors) {
  if (n == 0) return;
  check_position(index, first);
  check_position(index, first + n - 1);
  if (find_layer<faiss::IndexIVF>(index) != nullptr &&
      find_layer<faiss::IndexIDMap>(index) == nullptr &&
      find_layer<IndexMaintained>(index) == nullptr) {
    index.reconstruct_n(first, n, vectors);  // It needs no direct map.
    return;
  }
  // FAISS's loop is a parallel region, where an error ends the program.
  for (idx_t row = 0; row < n; ++row) index.reconstruct(first + row, vectors + row * index.d);
}

}  // namespace faiss_aps::through
