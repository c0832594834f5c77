// Whatever has nothing of ours goes to FAISS untouched, so that a stock program behaves as before.
#include "capi/preload/hooks.h"

#include <absl/cleanup/cleanup.h>
#include <dlfcn.h>
#include <faiss/clone_index.h>
#include <faiss/utils/utils.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string_view>

#include "api/support.h"
#include "api/upgrade.h"
#include "faiss_aps/faiss_aps.h"

namespace faiss_aps::preload {
namespace {

bool has_ours(const faiss::Index* index) {
  return index != nullptr && !find_adaptive(const_cast<faiss::Index*>(index)).empty();
}

// With FAISS_APS_UPGRADE=1, plain IVFFlat and IVFPQ strings get a recall target.
faiss::Index* make(int d, const char* description, faiss::MetricType metric) {
  std::unique_ptr<faiss::Index> index(faiss_aps::index_factory(d, description, metric));
  const char* upgrades = std::getenv("FAISS_APS_UPGRADE");
  if (upgrades != nullptr && std::string_view(upgrades) == "1" && can_upgrade(*index)) {
    edit_leaf(index, replace_leaf);
    adapt_wrappers(index);
  }
  return index.release();
}

faiss::Index* clone(const faiss::Index* index) {
  return has_ours(index) ? faiss_aps::clone_index(index) : faiss::clone_index(index);
}

template <class Sink>
void write_to(const faiss::Index* index, Sink sink, int io_flags) {
  has_ours(index) ? faiss_aps::write_index(index, sink) : faiss::write_index(index, sink, io_flags);
}

void write_file(const faiss::Index* index, FILE* file, int io_flags) {
  faiss::FileIOWriter writer(file);
  write_to<faiss::IOWriter*>(index, &writer, io_flags);
}

// Looks at the start of a stream that cannot be rewound, and gives those bytes again.
struct PeekingReader : faiss::IOReader {
  faiss::IOReader& in;
  std::string head = std::string(kMarkAt + kMark.size(), 0);  // No index is shorter.

  explicit PeekingReader(faiss::IOReader& from) : in(from) {
    name = from.name;
    head.resize(in(head.data(), 1, head.size()));
  }

  size_t operator()(void* data, size_t size, size_t items) override {
    if (head.empty() || size == 0) return in(data, size, items);
    size_t got = head.copy(static_cast<char*>(data), size * items);
    head.erase(0, got);
    if (got < size * items) got += in(static_cast<char*>(data) + got, 1, size * items - got);
    return got / size;
  }
};

// Whether the stream has our mark. Nothing, if it cannot be looked ahead in.
std::optional<bool> is_ours(faiss::IOReader* reader) {
  if (const auto* memory = dynamic_cast<faiss::VectorIOReader*>(reader)) {
    return std::string_view(reinterpret_cast<const char*>(memory->data.data()), memory->data.size())
        .ends_with(kMark);
  }
  const auto* file = dynamic_cast<faiss::FileIOReader*>(reader);
  const off_t start = file != nullptr ? ftello(file->f) : -1;
  if (start < 0) return std::nullopt;
  const absl::Cleanup go_back = [&] { fseeko(file->f, start, SEEK_SET); };
  const auto has_mark = [&](off_t at, int from) {
    std::array<char, kMark.size()> mark{};
    return fseeko(file->f, at, from) == 0 &&
           std::fread(mark.data(), mark.size(), 1, file->f) == 1 && std::ranges::equal(mark, kMark);
  };
  return has_mark(start + off_t{kMarkAt}, SEEK_SET) || has_mark(-off_t{kMark.size()}, SEEK_END);
}

// Our reader takes a stream to its end, and a stock program may keep more there. So it is used only
// for a stream that has our mark.
faiss::Index* read_stream(faiss::IOReader* reader, int io_flags) {
  const auto read = [&](faiss::IOReader* from, bool ours) {
    return ours ? faiss_aps::read_index(from, io_flags) : faiss::read_index(from, io_flags);
  };
  if (const std::optional<bool> ours = is_ours(reader)) return read(reader, *ours);
  PeekingReader peeking(*reader);
  return read(&peeking, peeking.head.ends_with(kMark));
}

template <class Source>
faiss::Index* read_from(Source source, int io_flags) {
  faiss::FileIOReader reader(source);
  return read_stream(&reader, io_flags);
}

template <class Pointer>
const void* library_of(Pointer address) {
  Dl_info info{};
  dladdr(reinterpret_cast<const void*>(address), &info);
  return info.dli_fbase;
}

bool is_inside(const void* address) {
  static const std::array inside{library_of(&faiss::get_version), library_of(&faiss_aps::upgrade),
                                 library_of(&is_inside)};
  return std::ranges::count(inside, library_of(address)) > 0;
}

}  // namespace
}  // namespace faiss_aps::preload

constexpr faiss_aps::preload::Hooks faiss_aps_preload_hooks = [] {
  using namespace faiss_aps::preload;
  return Hooks{.index_factory = make,
               .clone_index = clone,
               .write_path = write_to<const char*>,
               .write_file = write_file,
               .write_stream = write_to<faiss::IOWriter*>,
               .read_path = read_from<const char*>,
               .read_file = read_from<FILE*>,
               .read_stream = read_stream,
               .is_inside = is_inside};
}();
