// Searching and reconstructing.
#include <faiss/impl/AuxIndexStructures.h>
#include <faiss_aps/faiss_aps.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "api/through.h"
#include "python/src/arrays.h"
#include "python/src/bindings.h"
#include "python/src/buffer.h"
#include "python/src/reports.h"

namespace faiss_aps::python {
namespace {

using Settings = SearchParametersAPS;

void make_settings(Settings* place, faiss::IDSelector* selector, size_t nprobe, size_t max_codes,
                   std::optional<float> target, std::optional<float> confidence,
                   std::optional<bool> adaptive, std::string label) {
  auto* settings = new (place) Settings;
  settings->sel = selector;
  settings->nprobe = nprobe;
  settings->max_codes = max_codes;
  settings->recall_target = target;
  settings->confidence = confidence;
  settings->adaptive = adaptive;
  settings->label = std::move(label);
}

void search_into(Handle& handle, idx_t n, const float* x, idx_t k, float* distances, idx_t* labels,
                 float* vectors, const Settings* settings) {
  handle.read([&](faiss::Index& root) {
    Unlocked::allow_stock_interrupts();
    through::search(root, n, x, k, distances, labels, vectors, settings);
  });
}

// Python has made, or checked, the arrays that receive the answers.
void search(Handle& handle, const Vectors& x, const Array<float, 2>& distances,
            const Array<idx_t, 2>& labels, const Settings* settings,
            const std::optional<Array<float, 3>>& vectors) {
  search_into(handle, rows_of(x, handle.d), x.data(), static_cast<idx_t>(labels.shape(1)),
              distances.data(), labels.data(), vectors ? vectors->data() : nullptr, settings);
}

// The usual call, in which no argument needs converting or refusing. Any other gets None, and is
// left to Python, where the checks would double the cost of a call.
nb::object try_search(Handle& handle, nb::handle x, nb::handle given_k, nb::handle target,
                      nb::handle confidence, nb::handle label) {
  const Buffer queries = Buffer::of_vectors(x, handle.d);
  idx_t k = 0;
  Settings settings;
  if (!queries || !nb::try_cast(given_k, k, false) || k < 1 ||
      !nb::try_cast(target, settings.recall_target) ||
      !nb::try_cast(confidence, settings.confidence) ||
      !(label.is_none() || nb::try_cast(label, settings.label))) {
    return nb::none();
  }
  const idx_t n = queries.rows();
  const nb::tuple shape = nb::make_tuple(n, k);
  const Buffer distances = Buffer::of_new_floats(shape);
  const Buffer labels = Buffer::of_new_ids(shape);
  const bool has_settings = !(target.is_none() && confidence.is_none() && label.is_none());
  search_into(handle, n, queries.data<const float>(), k, distances.data<float>(),
              labels.data<idx_t>(), nullptr, has_settings ? &settings : nullptr);
  return nb::make_tuple(distances.array(), labels.array());
}

nb::list search_with_statistics(Handle& handle, const Vectors& x, const Array<float, 2>& distances,
                                const Array<idx_t, 2>& labels, const Settings* given) {
  std::vector<QueryStats> stats(x.shape(0));
  Settings settings = given != nullptr ? *given : Settings();
  settings.stats = stats.data();
  search(handle, x, distances, labels, &settings, std::nullopt);
  nb::list out;
  for (const QueryStats& one : stats) out.append(to_python(one));
  return out;
}

nb::tuple range_search(Handle& handle, const Vectors& x, float radius, const Settings* settings) {
  const idx_t n = rows_of(x, handle.d);
  faiss::RangeSearchResult found(n);
  handle.read([&](faiss::Index& root) {
    Unlocked::allow_stock_interrupts();
    through::range_search(root, n, x.data(), radius, found, settings);
  });
  const size_t count = found.lims[n];
  return nb::make_tuple(to_numpy(std::vector(found.lims, found.lims + n + 1)),
                        to_numpy(std::vector(found.distances, found.distances + count)),
                        to_numpy(std::vector(found.labels, found.labels + count)));
}

void reconstruct(Handle& handle, const Ids& ids, const Array<float, 2>& out) {
  handle.read([&](faiss::Index& root) {
    for (size_t row = 0; row < ids.size(); ++row)
      through::reconstruct(root, ids(row), &out(row, 0));
  });
}

void reconstruct_n(Handle& handle, idx_t first, const Array<float, 2>& out) {
  const idx_t n = rows_of(out, handle.d);
  handle.read([&](faiss::Index& root) { through::reconstruct_n(root, first, n, out.data()); });
}

nb::object statistics_of(Handle& handle, const std::optional<std::string>& label) {
  Statistics out;
  handle.read([&](faiss::Index& root) { out = statistics(&root, label); });
  return to_python(out);
}

}  // namespace

void bind_reading(nb::module_& module, HandleClass& handle) {
  Buffer::import_numpy();
  const auto exact = nb::arg().noconvert();  // A converted copy would swallow the answer.
  const auto maybe = nb::arg().none();
  nb::class_<Settings>(module, "Settings")
      .def("__init__", make_settings, maybe, nb::arg(), nb::arg(), maybe, maybe, maybe, nb::arg(),
           nb::keep_alive<1, 2>());
  handle.def("search", search, exact, exact, exact, maybe, nb::arg().noconvert().none())
      .def("try_search", try_search, maybe, maybe, maybe, maybe, maybe)
      .def("search_with_statistics", search_with_statistics, exact, exact, exact, maybe)
      .def("range_search", range_search, exact, nb::arg(), maybe)
      .def("reconstruct", reconstruct, exact, exact)
      .def("reconstruct_n", reconstruct_n, nb::arg(), exact)
      .def("statistics", statistics_of, maybe);
}

}  // namespace faiss_aps::python
