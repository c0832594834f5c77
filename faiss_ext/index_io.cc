// Saving, loading and cloning. Each lets FAISS make the stock index, then adds our state.
#include <faiss/clone_index.h>
#include <faiss/invlists/OnDiskInvertedLists.h>

#include <memory>

#include "faiss_aps/faiss_aps.h"
#include "faiss_ext/atomic_file.h"
#include "faiss_ext/engine.h"
#include "faiss_ext/envelope.h"
#include "faiss_ext/error.h"
#include "faiss_ext/state_format.h"
#include "faiss_ext/upgrade.h"

namespace faiss_aps {
namespace {

// Lists that were loaded with IO_FLAG_MMAP. FAISS would save them as a link to no file.
bool has_mapped_lists(const faiss::Index* index) {
  const auto* ivf = dynamic_cast<const faiss::IndexIVF*>(index);
  const auto* lists =
      ivf != nullptr ? dynamic_cast<const faiss::OnDiskInvertedLists*>(ivf->invlists) : nullptr;
  return lists != nullptr && lists->filename.empty();
}

// FAISS's cloner, which also brings mapped lists into memory.
struct StockCloner : faiss::Cloner {
  // FAISS can save transforms that it cannot clone, L2norm among them.
  faiss::VectorTransform* clone_VectorTransform(const faiss::VectorTransform* transform) override {
    faiss::VectorIOWriter writer;
    faiss::write_VectorTransform(transform, &writer);
    faiss::VectorIOReader reader;
    reader.data = std::move(writer.data);
    return faiss::read_VectorTransform(&reader);
  }

  faiss::Index* clone_Index(const faiss::Index* index) override {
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

// Upgrades the leaf of a stock index that FAISS has just made.
Engine& revive(std::unique_ptr<faiss::Index>& index) {
  faiss::Index* root = index.get();
  Engine& engine = replace_leaf(leaves(root).at(0)).engine();
  std::ignore = index.release();
  index.reset(root);
  return engine;
}

// FAISS saves and clones no shards, so there is one leaf.
Adaptive* adaptive_in(const faiss::Index* index) {
  const std::vector<Leaf> found = leaves_of(index);
  if (found.size() != 1)
    fail("shards and replicas cannot be saved or cloned as one index: do each part");
  return found[0].adaptive();
}

}  // namespace

void write_index(const faiss::Index* index, faiss::IOWriter* writer) {
  if (writer == nullptr) fail("the writer is null");
  Adaptive* adaptive = adaptive_in(index);
  // The state comes first, since bringing it up to date may change `nprobe`.
  const auto state =
      adaptive != nullptr ? encode_state(adaptive->engine().state()) : std::vector<uint8_t>();
  std::unique_ptr<faiss::Index> in_memory;
  if (has_mapped_lists(leaves_of(index)[0].index))
    in_memory.reset(StockCloner().clone_Index(index));
  const faiss::Index& stock = in_memory ? *in_memory : *index;
  if (adaptive == nullptr) {
    faiss::write_index(&stock, writer);
  } else {
    write_envelope(*writer, stock, [&](faiss::IOWriter& out) {
      write_section(out, state);
      if (const Originals* originals = adaptive->engine().originals()) originals->write(out);
    });
  }
}

void write_index(const faiss::Index* index, const char* path) {
  if (path == nullptr) fail("the path is null");
  replace_file(path, [&](faiss::IOWriter& writer) { faiss_aps::write_index(index, &writer); });
}

faiss::Index* read_index(faiss::IOReader* reader, int io_flags) {
  if (reader == nullptr) fail("the reader is null");
  return read_envelope(
             *reader, io_flags,
             [io_flags](std::unique_ptr<faiss::Index>& index, faiss::IOReader& in) {
               EngineState state = decode_state(read_section(in));
               Engine& engine = revive(index);
               const bool mapped = (io_flags & faiss::IO_FLAG_MMAP) == faiss::IO_FLAG_MMAP;
               auto originals =
                   state.has_originals ? Originals::read(in, engine.ivf().d, mapped) : nullptr;
               engine.restore(std::move(state), std::move(originals));
             })
      .release();
}

faiss::Index* read_index(const char* path, int io_flags) {
  if (path == nullptr) fail("the path is null");
  faiss::FileIOReader reader(path);
  return faiss_aps::read_index(&reader, io_flags);
}

faiss::Index* clone_index(const faiss::Index* index) {
  Adaptive* adaptive = adaptive_in(index);
  if (adaptive == nullptr) return StockCloner().clone_Index(index);
  EngineState state = adaptive->engine().state();
  std::unique_ptr<faiss::Index> copy(StockCloner().clone_Index(index));
  const Originals* originals = adaptive->engine().originals();
  revive(copy).restore(std::move(state), originals != nullptr ? originals->clone() : nullptr);
  adaptive_in(copy.get())->max_threads = adaptive->max_threads;
  return copy.release();
}

}  // namespace faiss_aps
