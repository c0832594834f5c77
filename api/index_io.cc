// Saving, loading and cloning. Each lets FAISS make the stock index, then adds our state.
#include <array>
#include <memory>
#include <optional>

#include "api/layout.h"
#include "api/stock_form.h"
#include "api/stock_parts.h"
#include "api/upgrade.h"
#include "faiss_aps/faiss_aps.h"
#include "faiss_ext/error.h"
#include "faiss_ext/io/atomic_file.h"
#include "faiss_ext/io/envelope.h"
#include "faiss_ext/io/index_format.h"
#include "faiss_ext/io/layout_format.h"
#include "maintenance/maintainer.h"

namespace faiss_aps {
namespace {

// FAISS saves and clones no shards, so there is one leaf.
Leaf only_leaf(const faiss::Index* index) {
  const std::vector<Leaf> found = leaves_of(index);
  if (found.size() != 1)
    fail("shards and replicas cannot be saved or cloned as one index: do each part");
  return found[0];
}

// Without the originals, which saving need not copy. A layout numbers its links by ascending id.
SavedState gather(const Leaf& leaf, bool by_id = false) {
  Adaptive& adaptive = *leaf.adaptive();
  SavedState ours{dynamic_cast<Adaptive*>(&adaptive.ivf()) != nullptr, capture(adaptive.core())};
  if (leaf.maintained() != nullptr) ours.maintainer = leaf.maintained()->maintainer().state();
  if (const Storage& storage = adaptive.core().storage; storage.links && storage.is_open()) {
    std::vector<Position> order = storage.store().positions();
    if (by_id) std::ranges::sort(order, {}, [&](Position at) { return storage.store().id_at(at); });
    ours.links = storage.links->save(order);
  }
  return ours;
}

void revive(std::unique_ptr<faiss::Index>& stock, SavedState ours) {
  if (ours.is_subclass) edit_leaf(stock, replace_leaf);
  if (ours.maintainer) edit_leaf(stock, wrap_leaf);
  const Leaf leaf = only_leaf(stock.get());
  if (leaf.adaptive() == nullptr) fail("the saved state is damaged: it belongs to no index");
  restore(leaf.adaptive()->core(), ours);
  if (ours.maintainer) leaf.maintained()->maintainer().restore(std::move(*ours.maintainer));
  adapt_wrappers(stock);
}

}  // namespace

void write_index(const faiss::Index* index, faiss::IOWriter* writer) {
  if (writer == nullptr) fail("the writer is null");
  const Leaf leaf = only_leaf(index);
  if (leaf.adaptive() == nullptr) {
    write_as_stock(*index, *writer);
    return;
  }
  leaf.under_writer_lock([&] {
    SavedState ours = gather(leaf);  // first, since bringing it up to date may change `nprobe`
    const Core& core = leaf.adaptive()->core();
    // Searches may be reading the field, so only the file gets what the audits ask for.
    const size_t nprobe =
        core.nprobe.for_file(core.batches.monitor().stock_share(core.aim()), ours.core.nprobe);
    const auto write_stock = [&](faiss::IOWriter& out) {
      write_as_stock(*index, out, {&core.ivf.nprobe, nprobe});
    };
    write_envelope(*writer, write_stock, [&](faiss::IOWriter& out) {
      write_sections(out, ours, core.storage.originals.get());
    });
  });
}

void write_index(const faiss::Index* index, const char* path) {
  if (path == nullptr) fail("the path is null");
  replace_file(path, [&](faiss::IOWriter& writer) { faiss_aps::write_index(index, &writer); });
}

faiss::Index* read_index(faiss::IOReader* reader, int io_flags) {
  if (reader == nullptr) fail("the reader is null");
  // Bytes from anywhere but a file are a copy, which must not write to the original's lists.
  const bool detach = dynamic_cast<faiss::FileIOReader*>(reader) == nullptr;
  if (detach) io_flags |= faiss::IO_FLAG_READ_ONLY;
  bool is_ours = false;
  const auto read_ours = [&](std::unique_ptr<faiss::Index>& stock, faiss::IOReader& in) {
    is_ours = true;
    finish_loading(*stock, *reader, detach);
    const bool mapped = (io_flags & faiss::IO_FLAG_MMAP) == faiss::IO_FLAG_MMAP;
    revive(stock, read_sections(in, only_leaf(stock.get()).index->d, mapped));
  };
  std::unique_ptr<faiss::Index> index = read_envelope(*reader, io_flags, read_ours);
  if (!is_ours) finish_loading(*index, *reader, detach);
  return index.release();
}

faiss::Index* read_index(const char* path, int io_flags) {
  if (path == nullptr) fail("the path is null");
  faiss::FileIOReader reader(path);
  return faiss_aps::read_index(&reader, io_flags);
}

bool has_layout(const faiss::Index* index) {
  const auto* maintained = dynamic_cast<const IndexMaintained*>(index);
  return maintained != nullptr && typeid(*maintained->index) == typeid(IndexIVFFlatAPS);
}

void write_layout(const faiss::Index& index, faiss::IOWriter& writer) {
  if (!has_layout(&index))
    fail("only an index such as \"Maintain,IVF,APS\" has a layout: save this one whole");
  const Leaf leaf = only_leaf(&index);
  leaf.under_writer_lock(
      [&] { write_layout_file(writer, leaf.adaptive()->ivf(), gather(leaf, true)); });
}

faiss::Index* read_layout(faiss::IOReader& reader, int d, NextRow next_row) {
  SavedState state;
  std::unique_ptr<faiss::Index> index = read_layout_file(reader, d, next_row, state);
  revive(index, std::move(state));
  return index.release();
}

faiss::Index* clone_index(const faiss::Index* index) {
  const Leaf leaf = only_leaf(index);
  if (leaf.adaptive() == nullptr) return clone_as_stock(*index).release();
  SavedState ours;
  std::unique_ptr<faiss::Index> copy;
  leaf.under_writer_lock([&] {
    ours = gather(leaf);
    if (const Originals* originals = leaf.adaptive()->core().storage.originals.get())
      ours.originals = originals->clone();
    copy = clone_as_stock(*index);
  });
  revive(copy, std::move(ours));
  Adaptive& twin = *only_leaf(copy.get()).adaptive();
  twin.max_threads = leaf.adaptive()->max_threads;
  twin.parallel_query = leaf.adaptive()->parallel_query;
  return copy.release();
}

}  // namespace faiss_aps
