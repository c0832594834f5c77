#include <faiss/IndexIDMap.h>
#include <faiss/IndexPreTransform.h>
#include <faiss/IndexRefine.h>

#include <limits>
#include <memory>
#include <vector>

#include "api/layers.h"
#include "api/through.h"
#include "faiss_aps/maintenance.h"
#include "faiss_ext/error.h"
#include "faiss_ext/index/core.h"

namespace faiss_aps::through {
namespace {

// FAISS's wrappers have no call that replaces vectors, so this takes them through the transforms.
void replace(faiss::Index& index, idx_t n, const float* x, const idx_t* ids, bool must_exist) {
  if (auto* maintained = dynamic_cast<IndexMaintained*>(&index)) {
    std::vector<float> present(must_exist ? index.d : 0);
    for (idx_t row = 0; must_exist && row < n; ++row) index.reconstruct(ids[row], present.data());
    maintained->upsert(n, x, ids);
  } else if (auto* outer = dynamic_cast<faiss::IndexPreTransform*>(&index)) {
    const float* transformed = outer->apply_chain(n, x);
    // NOLINTNEXTLINE(modernize-avoid-c-arrays): FAISS's new[]
    const std::unique_ptr<const float[]> owned(transformed != x ? transformed : nullptr);
    replace(*outer->index, n, transformed, ids, must_exist);
    outer->ntotal = outer->index->ntotal;
  } else if (auto* ivf = dynamic_cast<faiss::IndexIVF*>(&index); ivf != nullptr && must_exist) {
    if (n > std::numeric_limits<int>::max()) fail("%d rows are too many for one update", n);
    ivf->update_vectors(static_cast<int>(n), ids, x);
  } else if (auto* ours = dynamic_cast<Adaptive*>(&index)) {
    ours->ivf().set_direct_map_type(faiss::DirectMap::Hashtable);
    ours->engine().update(n, ids, x, false);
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

void upsert(faiss::Index& index, idx_t n, const float* x, const idx_t* ids) {
  replace(index, n, x, ids, false);
}

void update(faiss::Index& index, idx_t n, const float* x, const idx_t* ids) {
  replace(index, n, x, ids, true);
}

size_t remove(faiss::Index& index, const faiss::IDSelector& selector) {
  const auto* ivf = takes_target(index) ? nullptr : find_layer<faiss::IndexIVF>(index);
  if (ivf == nullptr) return index.remove_ids(selector);
  if (find_layer<faiss::IndexIDMap>(index) != nullptr) {
    fail(
        "removing from an id map around a stock IVF index would mix up its ids: upgrade the index "
        "first, or build it without \"IDMap\", as IVF indexes keep ids");
  }
  // With a hash table, a stock index takes its ids only as an array.
  const auto* batch = dynamic_cast<const faiss::IDSelectorBatch*>(&selector);
  if (batch == nullptr || ivf->direct_map.type != faiss::DirectMap::Hashtable)
    return index.remove_ids(selector);
  const std::vector<idx_t> ids(batch->set.begin(), batch->set.end());
  return index.remove_ids(faiss::IDSelectorArray(ids.size(), ids.data()));
}

void reconstruct(const faiss::Index& index, idx_t id, float* vector) {
  check_position(index, id);
  index.reconstruct(id, vector);
}

void reconstruct_n(const faiss::Index& index, idx_t first, idx_t n, float* vectors) {
  if (n == 0) return;
  check_position(index, first);
  check_position(index, first + n - 1);
  index.reconstruct_n(first, n, vectors);
}

}  // namespace faiss_aps::through
