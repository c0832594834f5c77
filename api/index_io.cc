// Saving, loading and cloning. Each lets FAISS make the stock index, then adds our state.
#include <array>
#include <memory>
#include <optional>

#include "api/stock_form.h"
#include "api/stock_parts.h"
#include "api/upgrade.h"
#include "faiss_aps/faiss_aps.h"
#include "faiss_ext/error.h"
#include "faiss_ext/io/atomic_file.h"
#include "faiss_ext/io/envelope.h"
#include "faiss_ext/io/state_format.h"
#include "maintenance/maintainer_format.h"

namespace faiss_aps {
namespace {

// All that a stock index lacks.
struct Ours {
  bool is_subclass = false;
  EngineState engine;
  std::optional<MaintainerState> maintainer;
  std::unique_ptr<Originals> originals;
};

// FAISS saves and clones no shards, so there is one leaf.
Leaf only_leaf(const faiss::Index* index) {
  const std::vector<Leaf> found = leaves_of(index);
  if (found.size() != 1)
    fail("shards and replicas cannot be saved or cloned as one index: do each part");
  return found[0];
}

// Without the originals, which saving need not copy.
Ours gather(const Leaf& leaf) {
  Adaptive& adaptive = *leaf.adaptive();
  Ours ours{dynamic_cast<Adaptive*>(&adaptive.ivf()) != nullptr, adaptive.engine().state()};
  if (leaf.maintained() != nullptr) ours.maintainer = leaf.maintained()->maintainer().state();
  return ours;
}

void revive(std::unique_ptr<faiss::Index>& stock, Ours ours) {
  if (ours.is_subclass) edit_leaf(stock, replace_leaf);
  if (ours.maintainer) edit_leaf(stock, wrap_leaf);
  const Leaf leaf = only_leaf(stock.get());
  if (leaf.adaptive() == nullptr) fail("the saved state is damaged: it belongs to no index");
  leaf.adaptive()->engine().restore(std::move(ours.engine), std::move(ours.originals));
  if (ours.maintainer) leaf.maintained()->maintainer().restore(std::move(*ours.maintainer));
  adapt_wrappers(stock);
}

void write_ours(const Ours& ours, const Originals* originals, faiss::IOWriter& out) {
  write_section(out, std::array{static_cast<uint8_t>(ours.is_subclass)});
  write_section(out, encode_state(ours.engine));
  write_section(out,
                ours.maintainer ? encode_maintainer(*ours.maintainer) : std::vector<uint8_t>());
  if (originals != nullptr) originals->write(out);
}

Ours read_ours(faiss::IOReader& in, const faiss::Index& stock, int io_flags) {
  Ours ours{.is_subclass = read_section(in) == std::vector<uint8_t>{1},
            .engine = decode_state(read_section(in))};
  if (const std::vector<uint8_t> bytes = read_section(in); !bytes.empty())
    ours.maintainer = decode_maintainer(bytes);
  const bool mapped = (io_flags & faiss::IO_FLAG_MMAP) == faiss::IO_FLAG_MMAP;
  if (ours.engine.has_originals)
    ours.originals = Originals::read(in, only_leaf(&stock).index->d, mapped);
  return ours;
}

}  // namespace

void write_index(const faiss::Index* index, faiss::IOWriter* writer) {
  if (writer == nullptr) fail("the writer is null");
  const Leaf leaf = only_leaf(index);
  const auto write_stock = [&](faiss::IOWriter& out) { write_as_stock(*index, out); };
  if (leaf.adaptive() == nullptr) {
    write_stock(*writer);
    return;
  }
  leaf.steadily([&] {
    const Ours ours = gather(leaf);  // first, since bringing it up to date may change `nprobe`
    write_envelope(*writer, write_stock, [&](faiss::IOWriter& out) {
      write_ours(ours, leaf.adaptive()->engine().originals(), out);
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
  const auto read_sections = [&](std::unique_ptr<faiss::Index>& stock, faiss::IOReader& in) {
    is_ours = true;
    finish_loading(*stock, *reader, detach);
    revive(stock, read_ours(in, *stock, io_flags));
  };
  std::unique_ptr<faiss::Index> index = read_envelope(*reader, io_flags, read_sections);
  if (!is_ours) finish_loading(*index, *reader, detach);
  return index.release();
}

faiss::Index* read_index(const char* path, int io_flags) {
  if (path == nullptr) fail("the path is null");
  faiss::FileIOReader reader(path);
  return faiss_aps::read_index(&reader, io_flags);
}

faiss::Index* clone_index(const faiss::Index* index) {
  const Leaf leaf = only_leaf(index);
  if (leaf.adaptive() == nullptr) return clone_as_stock(*index).release();
  Ours ours;
  std::unique_ptr<faiss::Index> copy;
  leaf.steadily([&] {
    ours = gather(leaf);
    if (const Originals* originals = leaf.adaptive()->engine().originals())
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
