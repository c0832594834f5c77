// Training, adding, removing and maintaining.
#include <faiss_aps/faiss_aps.h>
#include <nanobind/stl/optional.h>

#include "api/through.h"
#include "python/src/arrays.h"
#include "python/src/bindings.h"
#include "python/src/layers.h"
#include "python/src/reports.h"

namespace faiss_aps::python {
namespace {

using Index = faiss::Index;

// Binds a call that takes vectors alone.
void bind_vectors(HandleClass& type, const char* name, void (*work)(Index&, idx_t, const float*)) {
  type.def(name, [work](Handle& handle, const Vectors& x) {
    const idx_t n = rows_of(x, handle.d);
    handle.write([&](Index& root) { work(root, n, x.data()); });
  });
}

// Binds a call that takes vectors and their ids.
void bind_named(HandleClass& type, const char* name,
                void (*work)(Index&, idx_t, const float*, const idx_t*)) {
  type.def(name, [work](Handle& handle, const Vectors& x, const Ids& ids) {
    const idx_t n = rows_of(x, handle.d);
    if (ids.size() != x.shape(0)) refuse("there are %d vectors but %d ids", n, ids.size());
    handle.write([&](Index& root) { work(root, n, x.data(), ids.data()); });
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

size_t remove(Handle& handle, const faiss::IDSelector& selector) {
  size_t removed = 0;
  handle.write([&](Index& root) { removed = through::remove(root, selector); });
  return removed;
}

size_t remove_listed(Handle& handle, const Ids& ids) {
  return remove(handle, faiss::IDSelectorBatch(ids.size(), ids.data()));
}

void merge(Handle& handle, Handle& other, idx_t add_id) {
  handle.read([](Index& root) { through::check_ids_survive(root, "merging into"); });
  handle.merge_from(other, add_id);
  // FAISS's transform goes on counting the vectors that it gave away.
  other.write([](Index& root) {
    if (auto* outer = find_layer<faiss::IndexPreTransform>(root))
      outer->ntotal = outer->index->ntotal;
  });
}

nb::object maintain_now(Handle& handle, std::optional<double> seconds, bool dry_run) {
  MaintenanceReport report;
  handle.read([&](Index& root) { report = maintain(&root, {seconds, dry_run}); });
  return to_python(report);
}

}  // namespace

void bind_writing(HandleClass& handle) {
  bind_vectors(handle, "train", train);
  bind_vectors(handle, "add",
               [](Index& root, idx_t n, const float* x) { through::add(root, n, x, nullptr); });
  bind_vectors(handle, "calibrate",
               [](Index& root, idx_t n, const float* x) { calibrate(&root, n, x); });
  bind_named(handle, "add_with_ids", through::add);
  bind_named(handle, "upsert", through::upsert);
  bind_named(handle, "update", through::update);
  handle.def("remove", remove)
      .def("remove_listed", remove_listed)
      .def("reset", [](Handle& self) { self.write(std::mem_fn(&Index::reset)); })
      .def("merge_from", merge)
      .def("maintain", maintain_now, nb::arg().none(), nb::arg());
}

}  // namespace faiss_aps::python
