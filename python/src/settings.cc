// Attributes, and the calls that set an index up.
#include <faiss/AutoTune.h>
#include <faiss_aps/faiss_aps.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include <type_traits>

#include "python/src/arrays.h"
#include "python/src/bindings.h"
#include "python/src/layers.h"

namespace faiss_aps::python {
namespace {

using Index = faiss::Index;
using Root = Handle::Root;

template <class Get>
auto getter(Get get) {
  return [get](Handle& handle) {
    std::decay_t<std::invoke_result_t<Get, Index&>> value{};
    handle.read([&](Index& root) { value = get(root); });
    return value;
  };
}

// Binds a field of the layer that `find` gives. Python has checked its range.
template <class Layer, class Owner, class T>
void bind_field(HandleClass& type, const char* name, Layer& (*find)(Index&), T Owner::* field) {
  type.def_prop_rw(name, getter([=](Index& root) { return find(root).*field; }),
                   [=](Handle& handle, T value) {
                     handle.edit([&](Root& root) { find(*root).*field = value; });
                   });
}

Index& itself(Index& index) { return index; }

float target_of(Index& root) {
  settings_in(root);  // so that hasattr() works
  return get_recall_target(&root);
}

void set_nprobe(Handle& handle, size_t nprobe) {
  handle.edit([&](Root& root) {
    ivf_in(*root).nprobe = nprobe;
    if (Adaptive* ours = adaptive_in(*root)) ours->set_nprobe(nprobe);
  });
}

void set_direct_map_type(Handle& handle, int type) {
  if (type < faiss::DirectMap::NoMap || type > faiss::DirectMap::Hashtable)
    refuse("direct map type %d is none of DirectMap.NoMap, Array and Hashtable", type);
  handle.edit([&](Root& root) {
    // An IndexMaintained has a hash table, and cannot do without it.
    if (find_layer<IndexMaintained>(*root) == nullptr)
      ivf_in(*root).set_direct_map_type(static_cast<faiss::DirectMap::Type>(type));
  });
}

}  // namespace

void bind_settings(HandleClass& handle) {
  bind_field(handle, "verbose", itself, &Index::verbose);
  bind_field(handle, "max_codes", ivf_in, &faiss::IndexIVF::max_codes);
  bind_field(handle, "confidence", settings_in, &Adaptive::confidence);
  bind_field(handle, "adaptive", settings_in, &Adaptive::adaptive);
  bind_field(handle, "learning", settings_in, &Adaptive::learning);
  bind_field(handle, "max_threads", settings_in, &Adaptive::max_threads);
  bind_field(handle, "parallel_query", settings_in, &Adaptive::parallel_query);
  handle.def_ro("d", &Handle::d)
      .def_prop_ro("metric_type", [](const Handle& self) { return static_cast<int>(self.metric); })
      .def_prop_ro("ntotal", &Handle::ntotal)
      .def_prop_ro("is_trained", &Handle::is_trained)
      .def_prop_ro("nlist", getter([](Index& root) { return ivf_in(root).nlist; }))
      .def_prop_ro("code_size", getter([](Index& root) { return ivf_in(root).code_size; }))
      .def_prop_ro("is_maintained",
                   getter([](Index& root) { return find_layer<IndexMaintained>(root) != nullptr; }))
      .def_prop_rw("nprobe", getter([](Index& root) { return ivf_in(root).nprobe; }), set_nprobe)
      .def_prop_rw("links", getter([](Index& root) { return settings_in(root).links(); }),
                   [](Handle& self, size_t count) {
                     self.edit([&](Root& root) { settings_in(*root).set_links(count); });
                   })
      .def_prop_rw("background", &Handle::background, &Handle::set_background)
      .def_prop_rw("recall_target", getter(target_of),
                   [](Handle& self, float target) {
                     self.write([&](Index& root) { set_recall_target(&root, target); });
                   })
      .def("set_direct_map_type", set_direct_map_type)
      .def("set_parameter",
           [](Handle& self, const std::string& name, double value) {
             self.edit([&](Root& root) {
               faiss::ParameterSpace().set_index_parameter(root.get(), name, value);
             });
           })
      .def("keep_originals",
           [](Handle& self, uint8_t bytes) {
             self.edit([&](Root& root) {
               settings_in(*root).keep_originals(static_cast<Precision>(bytes));
             });
           })
      .def("map_originals", [](Handle& self, const std::filesystem::path& folder) {
        self.edit([&](Root& root) { settings_in(*root).map_originals(folder); });
      });
}

}  // namespace faiss_aps::python
