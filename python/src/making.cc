// Making, saving, loading and wrapping indexes.
#include <faiss/IndexIDMap.h>
#include <faiss/IndexIVFFlat.h>
#include <faiss/IndexIVFPQ.h>
#include <faiss/IndexRefine.h>
#include <faiss_aps/faiss_aps.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <span>
#include <tuple>

#include "api/upgrade.h"
#include "python/src/arrays.h"
#include "python/src/bindings.h"
#include "python/src/layers.h"

namespace faiss_aps::python {
namespace {

using Index = faiss::Index;
using Root = Handle::Root;
using std::filesystem::path;

struct SpanReader : faiss::IOReader {
  std::span<const uint8_t> left;

  explicit SpanReader(std::span<const uint8_t> bytes) : left(bytes) { name = "bytes in memory"; }

  size_t operator()(void* data, size_t size, size_t items) override {
    if (size == 0) return items;
    items = std::min(items, left.size() / size);
    std::copy_n(left.begin(), size * items, static_cast<uint8_t*>(data));
    left = left.subspan(size * items);
    return items;
  }
};

Handle* made_by(absl::FunctionRef<Index*()> make) {
  Root root;
  Unlocked::run([&](Unlocked&) { root.reset(make()); });
  return new Handle(std::move(root));
}

Root copy_of(Handle& handle) {
  Root copy;
  handle.read([&](Index& root) { copy.reset(faiss_aps::clone_index(&root)); });
  return copy;
}

// The index gets a copy of the quantizer, which no other thread can change under it.
template <class Stock, class... Sizes>
Handle* make_ivf(Handle& quantizer, int metric, size_t d, Sizes... sizes) {
  if (static_cast<size_t>(quantizer.d) != d)
    refuse("the quantizer has d = %d, and the index is to have d = %d", quantizer.d, d);
  Root own = copy_of(quantizer);
  auto ivf =
      std::make_unique<Stock>(own.get(), d, sizes..., static_cast<faiss::MetricType>(metric));
  ivf->own_fields = own.release() != nullptr;
  return new Handle(std::move(ivf));
}

// `wrapper` now owns what `root` held.
template <class Wrapper>
void wrap(Root& root, Wrapper* wrapper) {
  wrapper->own_fields = true;
  std::ignore = root.release();
  root.reset(wrapper);
}

void upgrade_root(Root& root) {
  Index* upgraded = upgrade(root.get());
  std::ignore = root.release();
  root.reset(upgraded);
}

bool is_upgradable(Handle& handle) {
  bool can = false;
  handle.read([&](Index& root) { can = can_upgrade(root); });
  return can;
}

void wrap_in_maintained(Root& root) {
  if (find_layer<IndexMaintained>(*root) != nullptr) return;
  auto* ivf = dynamic_cast<faiss::IndexIVF*>(root.get());
  if (ivf == nullptr) {
    refuse(
        "IndexMaintained needs an IVF index with no wrapper: for one with transforms, use the "
        "factory prefix \"Maintain,\"");
  }
  wrap(root, new IndexMaintained(ivf));
}

void wrap_in_id_map(Root& root, bool reconstructs) {
  if (find_layer<faiss::IndexIDMap>(*root) != nullptr) refuse("the index has an id map already");
  auto* ivf = find_layer<faiss::IndexIVF>(*root);
  if (ivf != nullptr && find_layer<faiss::IndexRefine>(*root) == nullptr) {
    // It keeps ids itself.
    if (reconstructs) ivf->set_direct_map_type(faiss::DirectMap::Hashtable);
  } else if (reconstructs) {
    wrap(root, new faiss::IndexIDMap2(root.get()));
  } else {
    wrap(root, new faiss::IndexIDMap(root.get()));
  }
}

nb::object serialize(Handle& handle) {
  faiss::VectorIOWriter writer;
  handle.read([&](Index& root) { faiss_aps::write_index(&root, &writer); });
  return to_numpy(std::move(writer.data));
}

}  // namespace

void bind_making(nb::module_& module, HandleClass& handle) {
  module.def("index_factory", [](int d, const std::string& description, int metric) {
    if (description.find('\0') != std::string::npos) refuse("the factory string holds a null byte");
    return made_by([&] {
      return faiss_aps::index_factory(d, description.c_str(),
                                      static_cast<faiss::MetricType>(metric));
    });
  });
  module.def("make_ivf_flat", make_ivf<faiss::IndexIVFFlat, size_t>);
  module.def("make_ivf_pq", make_ivf<faiss::IndexIVFPQ, size_t, size_t, size_t>);
  module.def("read_index", [](const path& file, int flags) {
    return made_by([&] { return faiss_aps::read_index(file.c_str(), flags); });
  });
  module.def("deserialize", [](const Bytes& bytes) {
    SpanReader reader({bytes.data(), bytes.size()});
    return made_by([&] { return faiss_aps::read_index(&reader); });
  });
  handle.def("serialize", serialize)
      .def("write",
           [](Handle& self, const path& file) {
             self.read([&](Index& root) { faiss_aps::write_index(&root, file.c_str()); });
           })
      .def("clone", [](Handle& self) { return new Handle(copy_of(self)); })
      .def("can_upgrade", is_upgradable)
      .def("upgrade", [](Handle& self) { self.edit(upgrade_root); })
      .def("wrap_in_maintained", [](Handle& self) { self.edit(wrap_in_maintained); })
      .def("wrap_in_id_map", [](Handle& self, bool reconstructs) {
        self.edit([&](Root& root) { wrap_in_id_map(root, reconstructs); });
      });
}

}  // namespace faiss_aps::python
