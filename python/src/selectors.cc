// FAISS's id selectors. They cannot be changed once made, so searches may share them.
#include <faiss/impl/IDSelector.h>

#include "python/src/arrays.h"
#include "python/src/bindings.h"

namespace faiss_aps::python {
namespace {

using Selector = faiss::IDSelector;

template <class Both>
void bind_pair(nb::module_& module, const char* name) {
  module.def(
      name, [](const Selector& a, const Selector& b) -> Selector* { return new Both(&a, &b); },
      nb::keep_alive<0, 1>(), nb::keep_alive<0, 2>());
}

}  // namespace

void bind_selectors(nb::module_& module) {
  const nb::class_<Selector> selector(module, "Selector");
  module.def("select_all", []() -> Selector* { return new faiss::IDSelectorAll; });
  module.def("select_range", [](idx_t first, idx_t end) -> Selector* {
    return new faiss::IDSelectorRange(first, end);
  });
  module.def("select_ids", [](const Ids& ids) -> Selector* {
    return new faiss::IDSelectorBatch(ids.size(), ids.data());
  });
  module.def(
      "select_bitmap",
      [](const Bytes& bits) -> Selector* {
        return new faiss::IDSelectorBitmap(bits.size(), bits.data());
      },
      nb::arg().noconvert(), nb::keep_alive<0, 1>());
  module.def(
      "select_not",
      [](const Selector& other) -> Selector* { return new faiss::IDSelectorNot(&other); },
      nb::keep_alive<0, 1>());
  bind_pair<faiss::IDSelectorAnd>(module, "select_and");
  bind_pair<faiss::IDSelectorOr>(module, "select_or");
  bind_pair<faiss::IDSelectorXOr>(module, "select_xor");
  module.def("is_member", [](const Selector& among, idx_t id) { return among.is_member(id); });
}

}  // namespace faiss_aps::python
