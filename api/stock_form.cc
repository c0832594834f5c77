#include "api/stock_form.h"

#include <faiss/IndexIDMap.h>
#include <faiss/IndexIVFIndependentQuantizer.h>
#include <faiss/IndexIVFPQ.h>
#include <faiss/IndexIVFSpectralHash.h>
#include <faiss/IndexNSG.h>
#include <faiss/IndexRefine.h>
#include <faiss/IndexRowwiseMinMax.h>
#include <faiss/clone_index.h>
#include <faiss/index_io.h>
#include <faiss/invlists/OnDiskInvertedLists.h>

#include <deque>

#include "api/stock_parts.h"
#include "api/wrappers.h"
#include "faiss_ext/error.h"
#include "faiss_ext/faiss_versions.h"
#include "faiss_ext/io/envelope.h"
#include "faiss_ext/store/list_view.h"

namespace faiss_aps {
namespace {

template <class... Types>
bool is_any(const auto* object) {
  return (... || (dynamic_cast<const Types*>(object) != nullptr));
}

// Null unless it is an IVF index whose lists are on disk, as they also are under IO_FLAG_MMAP.
const faiss::InvertedLists* lists_on_disk(const faiss::Index& index) {
  const auto* ivf = dynamic_cast<const faiss::IndexIVF*>(&index);
  if (ivf == nullptr) return nullptr;
  if (is_any<faiss::ReadOnlyInvertedLists>(ivf->invlists)) {
    fail(
        "cannot save or copy the index: its lists are stacked or sliced from others. Save those, "
        "or copy them into an ArrayInvertedLists");
  }
  return dynamic_cast<const faiss::OnDiskInvertedLists*>(ivf->invlists);
}

// FAISS saves on-disk lists as a link to their file. This writes their contents in its place, as an
// ArrayInvertedLists, and holds none of them in memory.
struct InliningWriter : faiss::IOWriter {
  faiss::IOWriter& out;
  std::deque<const faiss::InvertedLists*> pending;
  size_t link_left = 0;  // bytes
  std::pair<const size_t*, size_t> changed;

  explicit InliningWriter(faiss::IOWriter& to) : out(to) { name = to.name; }

  size_t operator()(const void* data, size_t size, size_t items) override {
    if (!pending.empty() && link_left == 0 && items == 1 &&
        std::string_view(static_cast<const char*>(data), size) == "ilod") {
      faiss::VectorIOWriter link;
      faiss::write_InvertedLists(pending.front(), &link);
      link_left = link.data.size();
      write_contents(*pending.front());
      pending.pop_front();
    }
    if (link_left == 0) return out(data == changed.first ? &changed.second : data, size, items);
    link_left -= size * items;
    return items;
  }

  void write_contents(const faiss::InvertedLists& lists) {
    const auto write_number = [&](uint64_t number) { write_bytes(out, &number, sizeof(number)); };
    write_bytes(out, "ilar", 4);
    write_number(lists.nlist);
    write_number(lists.code_size);
    write_bytes(out, "full", 4);
    write_number(lists.nlist);
    for (size_t list = 0; list < lists.nlist; ++list) write_number(lists.list_size(list));
    for (size_t list = 0; list < lists.nlist; ++list) {
      const ListView view(lists, list);
      write_bytes(out, view.codes, view.size * lists.code_size);
      write_bytes(out, view.ids, view.size * sizeof(idx_t));
    }
  }
};

// A reader of what `write` writes.
faiss::VectorIOReader written(absl::FunctionRef<void(faiss::IOWriter*)> write) {
  faiss::VectorIOWriter writer;
  write(&writer);
  faiss::VectorIOReader reader;
  reader.data = std::move(writer.data);
  return reader;
}

// Whether FAISS's cloner would refuse this, crash, or share memory with it.
bool defeats_cloner(const faiss::Index& index) {
  const auto* ivf = dynamic_cast<const faiss::IndexIVF*>(&index);
  const auto* flat = dynamic_cast<const faiss::IndexFlatCodes*>(&index);
  return lists_on_disk(index) != nullptr || (ivf != nullptr && are_views(ivf->invlists)) ||
         (flat != nullptr && is_view(flat->codes)) ||
         is_any<faiss::IndexIVFSpectralHash, faiss::IndexIVFIndependentQuantizer, faiss::IndexNSG,
                faiss::IndexRowwiseMinMaxBase>(&index);
}

// The settings of an IVF index that FAISS's format leaves out.
void copy_unsaved(const faiss::IndexIVF& from, faiss::IndexIVF& to) {
  to.max_codes = from.max_codes;
  to.parallel_mode = from.parallel_mode;
  to.cp = from.cp;
  if (const auto* pq = dynamic_cast<const faiss::IndexIVFPQ*>(&from))
    dynamic_cast<faiss::IndexIVFPQ&>(to).polysemous_ht = pq->polysemous_ht;
}

// What FAISS cannot clone, it can save and load.
struct StockCloner : faiss::Cloner {
  faiss::VectorTransform* clone_VectorTransform(const faiss::VectorTransform* transform) override {
    faiss::VectorIOReader reader =
        written([&](faiss::IOWriter* to) { faiss::write_VectorTransform(transform, to); });
    return faiss::read_VectorTransform(&reader);
  }

  faiss::Index* clone_Index(const faiss::Index* index) override {
    if (const auto* maintained = dynamic_cast<const IndexMaintained*>(index))
      index = maintained->index;
    if (!defeats_cloner(*index)) return Cloner::clone_Index(index);
    faiss::VectorIOReader reader =
        written([&](faiss::IOWriter* to) { write_as_stock(*index, *to); });
    std::unique_ptr<faiss::Index> copy(faiss::read_index(&reader));
    finish_loading(*copy, reader, false);
    if (const auto* ivf = dynamic_cast<const faiss::IndexIVF*>(index))
      copy_unsaved(*ivf, dynamic_cast<faiss::IndexIVF&>(*copy));
    return copy.release();
  }
};

// Shallow copies of the wrappers round an IndexMaintained, which skip it and own nothing.
class Shells {
 public:
  faiss::Index* view(const faiss::Index& index) {
    const Leaf leaf = leaves_of(&index).at(0);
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

 private:
  template <class Wrapper>
  Wrapper* rewrap(const Wrapper& wrapper, faiss::Index* Wrapper::* inner) {
    shells_.reserve(shells_.size() + 1);
    auto* shell = new Wrapper(wrapper);
    shell->own_fields = false;
    if constexpr (requires { shell->own_refine_index; }) shell->own_refine_index = false;
    shells_.emplace_back(shell);
    shell->*inner = view(*(wrapper.*inner));
    return shell;
  }

  std::vector<std::unique_ptr<faiss::Index>> shells_;
};

}  // namespace

std::unique_ptr<faiss::Index> clone_as_stock(const faiss::Index& index) {
  std::unique_ptr<faiss::Index> copy(StockCloner().clone_Index(&index));
  for_each_part(*copy, link_fine_quantizer);
  return copy;
}

void write_as_stock(const faiss::Index& index, faiss::IOWriter& writer,
                    std::pair<const size_t*, size_t> changed) {
  InliningWriter inlining(writer);
  inlining.changed = changed;
  for_each_part(index, [&](const faiss::Index& part) {
    if (const faiss::InvertedLists* lists = lists_on_disk(part)) inlining.pending.push_back(lists);
  });
  faiss::write_index(Shells().view(index), &inlining);
}

}  // namespace faiss_aps
