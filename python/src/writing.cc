// Training, adding, removing and maintaining.
#include <faiss/IndexIDMap.h>
#include <faiss/IndexPreTransform.h>
#include <faiss/IndexRefine.h>
#include <faiss_aps/faiss_aps.h>
#include <nanobind/stl/optional.h>

#include <limits>

#include "python/src/arrays.h"
#include "python/src/bindings.h"
#include "python/src/layers.h"
#include "python/src/reports.h"

namespace faiss_aps::python {
namespace {

using Index = faiss::Index;

idx_t named_rows(const Handle& handle, const Vectors& x, const Ids& ids) {
  const idx_t n = rows_of(x, handle.d);
  if (ids.size() != x.shape(0)) refuse("there are %d vectors but %d ids", n, ids.size());
  return n;
}

// Binds a call that takes vectors alone.
void bind_vectors(HandleClass& type, const char* name, void (*work)(Index&, idx_t, const float*)) {
  type.def(name, [work](Handle& handle, const Vectors& x) {
    const idx_t n = rows_of(x, handle.d);
    handle.write([&](Index& root) { work(root, n, x.data()); });
  });
}

void train(Index& root, idx_t n, const float* x) {
  auto* ivf = find_layer<faiss::IndexIVF>(root);
  const bool lacks_centroids = ivf != nullptr && ivf->quantizer->ntotal == 0;
  if (!root.is_trained) Unlocked::allow_stock_interrupts();
  try {
    root.train(n, x);
  } catch (...) {
    // FAISS would take the centroids of an unfinished k-means as final.
    if (lacks_centroids && !ivf->is_trained) ivf->quantizer->reset();
    throw;
  }
}

void add_with_ids(Handle& handle, const Vectors& x, const Ids& ids) {
  const idx_t n = named_rows(handle, x, ids);
  handle.write([&](Index& root) { root.add_with_ids(n, x.data(), ids.data()); });
}

// FAISS's wrappers have no call that replaces vectors, so this takes them through the transforms.
void replace(Index& index, idx_t n, const float* x, const idx_t* ids, bool must_exist) {
  if (auto* transform = dynamic_cast<faiss::IndexPreTransform*>(&index)) {
    const float* mapped = transform->apply_chain(n, x);
    // NOLINTNEXTLINE(modernize-avoid-c-arrays): FAISS's new[]
    const std::unique_ptr<const float[]> owned(mapped != x ? mapped : nullptr);
    replace(*transform->index, n, mapped, ids, must_exist);
    transform->ntotal = transform->index->ntotal;
  } else if (auto* maintained = dynamic_cast<IndexMaintained*>(&index)) {
    std::vector<float> present(must_exist ? index.d : 0);
    for (idx_t row = 0; must_exist && row < n; ++row) index.reconstruct(ids[row], present.data());
    maintained->upsert(n, x, ids);
  } else if (auto* ivf = dynamic_cast<faiss::IndexIVF*>(&index); ivf != nullptr && must_exist) {
    if (n > std::numeric_limits<int>::max()) refuse("%d rows are too many for one update", n);
    ivf->update_vectors(static_cast<int>(n), ids, x);
  } else {
    refuse("%s, with no id map or refinement around it",
           must_exist ? "update_vectors needs an IVF index"
                      : "upsert needs an index with the factory prefix \"Maintain,\"");
  }
}

size_t remove_selected(Index& root, const faiss::IDSelector& selector) {
  if (find_layer<faiss::IndexIDMap>(root) != nullptr && !takes_target(root) &&
      find_layer<faiss::IndexIVF>(root) != nullptr) {
    refuse(
        "removing from an id map around a stock IVF index would mix up its ids: pass the index to "
        "faiss_aps.upgrade first, or build it without \"IDMap\", as IVF indexes keep ids");
  }
  return root.remove_ids(selector);
}

size_t remove(Handle& handle, const faiss::IDSelector& selector) {
  size_t removed = 0;
  handle.write([&](Index& root) { removed = remove_selected(root, selector); });
  return removed;
}

size_t remove_listed(Handle& handle, const Ids& ids) {
  size_t removed = 0;
  handle.write([&](Index& root) {
    // A stock index with a hash table takes only an array, which the rest would walk for each id.
    const auto* ivf = find_layer<faiss::IndexIVF>(root);
    removed =
        ivf != nullptr && !takes_target(root) && ivf->direct_map.type == faiss::DirectMap::Hashtable
            ? remove_selected(root, faiss::IDSelectorArray(ids.size(), ids.data()))
            : remove_selected(root, faiss::IDSelectorBatch(ids.size(), ids.data()));
  });
  return removed;
}

nb::object maintain_now(Handle& handle, std::optional<double> seconds, bool dry_run) {
  MaintenanceReport report;
  handle.read([&](Index& root) { report = maintain(&root, {seconds, dry_run}); });
  return to_python(report);
}

}  // namespace

void bind_writing(HandleClass& handle) {
  bind_vectors(handle, "train", train);
  bind_vectors(handle, "add", [](Index& root, idx_t n, const float* x) { root.add(n, x); });
  bind_vectors(handle, "calibrate",
               [](Index& root, idx_t n, const float* x) { calibrate(&root, n, x); });
  handle.def("add_with_ids", add_with_ids)
      .def("replace",
           [](Handle& self, const Vectors& x, const Ids& ids, bool must_exist) {
             const idx_t n = named_rows(self, x, ids);
             self.write([&](Index& root) { replace(root, n, x.data(), ids.data(), must_exist); });
           })
      .def("remove", remove)
      .def("remove_listed", remove_listed)
      .def("reset", [](Handle& self) { self.write(std::mem_fn(&Index::reset)); })
      .def("merge_from", &Handle::merge_from)
      .def("maintain", maintain_now, nb::arg().none(), nb::arg());
}

}  // namespace faiss_aps::python
