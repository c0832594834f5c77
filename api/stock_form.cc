#include "api/stock_form.h"

#include <absl/functional/function_ref.h>
#include <faiss/IndexIDMap.h>
#include <faiss/IndexRefine.h>
#include <faiss/clone_index.h>
#include <faiss/index_io.h>
#include <faiss/invlists/OnDiskInvertedLists.h>

#include "api/wrappers.h"
#include "faiss_ext/error.h"
#include "faiss_ext/faiss_versions.h"
#include "faiss_ext/store/list_view.h"

namespace faiss_aps {
namespace {

// Lists that were loaded with IO_FLAG_MMAP. FAISS would save them as a link to no file.
bool has_mapped_lists(const faiss::Index* index) {
  const auto* ivf = dynamic_cast<const faiss::IndexIVF*>(index);
  const auto* lists =
      ivf != nullptr ? dynamic_cast<const faiss::OnDiskInvertedLists*>(ivf->invlists) : nullptr;
  return lists != nullptr && lists->filename.empty();
}

// A reader of what `write` writes.
faiss::VectorIOReader written(absl::FunctionRef<void(faiss::IOWriter*)> write) {
  faiss::VectorIOWriter writer;
  write(&writer);
  faiss::VectorIOReader reader;
  reader.data = std::move(writer.data);
  return reader;
}

// FAISS's cloner, which also brings mapped lists into memory.
struct StockCloner : faiss::Cloner {
  // FAISS can save transforms that it cannot clone, L2norm among them.
  faiss::VectorTransform* clone_VectorTransform(const faiss::VectorTransform* transform) override {
    faiss::VectorIOReader reader =
        written([&](faiss::IOWriter* to) { faiss::write_VectorTransform(transform, to); });
    return faiss::read_VectorTransform(&reader);
  }

  faiss::Index* clone_Index(const faiss::Index* index) override {
    if (const auto* maintained = dynamic_cast<const IndexMaintained*>(index))
      index = maintained->index;
    // A clone of views would be views again, down to the centroids.
    if (const auto* viewing = dynamic_cast<const faiss::IndexIVF*>(index);
        viewing != nullptr && are_views(viewing->invlists)) {
      faiss::VectorIOReader reader =
          written([&](faiss::IOWriter* to) { faiss::write_index(index, to); });
      return faiss::read_index(&reader);
    }
    if (!has_mapped_lists(index)) return Cloner::clone_Index(index);
    const auto& ivf = dynamic_cast<const faiss::IndexIVF&>(*index);
    auto lists = std::make_unique<faiss::ArrayInvertedLists>(ivf.nlist, ivf.code_size);
    for (size_t list = 0; list < ivf.nlist; ++list) {
      const ListView view(*ivf.invlists, list);
      lists->add_entries(list, view.size, view.ids, view.codes);
    }
    std::unique_ptr<faiss::Index> quantizer(clone_Index(ivf.quantizer));
    faiss::IndexIVF* copy = clone_IndexIVF(&ivf);
    copy->invlists = lists.release();
    copy->quantizer = quantizer.release();
    copy->own_invlists = copy->own_fields = true;
    return copy;
  }
};

}  // namespace

std::unique_ptr<faiss::Index> clone_as_stock(const faiss::Index& index) {
  return std::unique_ptr<faiss::Index>(StockCloner().clone_Index(&index));
}

// FAISS's copies are shallow. This one owns nothing.
template <class Wrapper>
Wrapper* StockView::rewrap(const Wrapper& wrapper, faiss::Index* Wrapper::* inner) {
  shells_.reserve(shells_.size() + 1);
  auto* shell = new Wrapper(wrapper);
  shell->own_fields = false;
  if constexpr (requires { shell->own_refine_index; }) shell->own_refine_index = false;
  shells_.emplace_back(shell);
  shell->*inner = view(*(wrapper.*inner));
  return shell;
}

faiss::Index* StockView::view(const faiss::Index& index) {
  const Leaf leaf = leaves_of(&index).at(0);
  if (has_mapped_lists(leaf.index)) return shells_.emplace_back(clone_as_stock(index)).get();
  if (leaf.maintained() == nullptr) return const_cast<faiss::Index*>(&index);
  if (leaf.index == &index) return leaf.maintained()->index;
  if (const auto* transform = dynamic_cast<const faiss::IndexPreTransform*>(&index))
    return rewrap(*transform, &faiss::IndexPreTransform::index);
  if (const auto* refine = dynamic_cast<const faiss::IndexRefine*>(&index))
    return rewrap(*refine, &faiss::IndexRefine::base_index);
  if (const auto* ids = dynamic_cast<const faiss::IndexIDMap2*>(&index))
    return rewrap<faiss::IndexIDMap2>(*ids, &faiss::IndexIDMap2::index);
  if (const auto* ids = dynamic_cast<const faiss::IndexIDMap*>(&index))
    return rewrap(*ids, &faiss::IndexIDMap::index);
  fail("an IndexMaintained can be saved only inside transforms, id maps and refinement");
}

}  // namespace faiss_aps
