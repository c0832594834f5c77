// Saving and loading an index without its vectors. docs/c-api.md specifies the format.
#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "api/upgrade.h"
#include "capi/call.h"
#include "capi/streams.h"
#include "capi/threads.h"
#include "faiss_aps/faiss_aps.h"
#include "faiss_ext/io/envelope.h"
#include "faiss_ext/io/state_format.h"
#include "faiss_ext/validation.h"
#include "maintenance/maintainer_format.h"

namespace faiss_aps::capi {
namespace {

// The first section. The second byte is the version.
constexpr std::array<uint8_t, 2> kTag{'L', 1};

// Where one id is.
struct [[gnu::packed]] Home {
  idx_t id;
  uint32_t list;
};

idx_t id_of(const Home& home) { return home.id; }

// The index, if it is of the kind that has a layout. Otherwise null.
const IndexMaintained* with_layout(const faiss::Index* index) {
  const auto* maintained = dynamic_cast<const IndexMaintained*>(index);
  if (maintained == nullptr) return nullptr;
  return typeid(*maintained->index) == typeid(IndexIVFFlatAPS) ? maintained : nullptr;
}

// By ascending id.
std::vector<Home> homes_in(const faiss::IndexIVF& ivf) {
  std::vector<Home> homes;
  homes.reserve(ivf.ntotal);
  for (uint32_t list = 0; list < ivf.nlist; ++list) {
    const ListView view(*ivf.invlists, list);
    for (size_t i = 0; i < view.size; ++i) homes.push_back({view.ids[i], list});
  }
  std::ranges::sort(homes, {}, id_of);
  if (const auto twice = std::ranges::adjacent_find(homes, {}, id_of); twice != homes.end())
    fail("cannot save a layout: id %d was added twice. Use upsert", id_of(*twice));
  return homes;
}

void write_layout(const IndexMaintained& index, faiss::IOWriter& writer) {
  const EngineState engine = index.settings().engine().state();
  const faiss::IndexIVF& ivf = *index.index;
  faiss::IndexIVFFlat empty(ivf.quantizer, ivf.d, ivf.nlist, ivf.metric_type);
  empty.nprobe = ivf.nprobe;
  const std::vector<Home> homes = homes_in(ivf);
  write_envelope(writer, empty, [&](faiss::IOWriter& out) {
    write_section(out, kTag);
    // Before the state, so that read_index cannot take this for an empty index.
    write_section(out,
                  {reinterpret_cast<const uint8_t*>(homes.data()), homes.size() * sizeof(Home)});
    write_section(out, encode_state(engine));
    write_section(out, encode_maintainer(index.maintainer().state()));
  });
}

std::vector<Home> read_homes(faiss::IOReader& in, size_t nlist) {
  const std::vector<uint8_t> bytes = read_section(in);
  std::vector<Home> homes(bytes.size() / sizeof(Home));
  std::copy_n(bytes.data(), homes.size() * sizeof(Home), reinterpret_cast<uint8_t*>(homes.data()));
  if (!std::ranges::is_sorted(homes, {}, id_of) ||
      std::ranges::any_of(homes, [&](const Home& home) { return home.list >= nlist; })) {
    fail("the layout is damaged: its ids are out of order, or in lists that it lacks");
  }
  return homes;
}

void fill_lists(faiss::IndexIVF& ivf, const std::vector<Home>& homes, FaissApsRowCallback next_row,
                void* context) {
  // Lists that grew by doubling would hold half as much memory again.
  std::vector<size_t> sizes(ivf.nlist);
  for (const Home& home : homes) ++sizes[home.list];
  for (size_t list = 0; list < ivf.nlist; ++list) {
    ivf.invlists->resize(list, sizes[list]);
    ivf.invlists->resize(list, 0);
  }
  std::vector<float> vector(ivf.d);
  std::vector<bool> placed(homes.size());
  idx_t id = 0;
  int status = 0;
  while ((status = next_row(context, &id, vector.data())) > 0) {
    const auto home = std::ranges::lower_bound(homes, id, {}, id_of);
    if (home == homes.end() || home->id != id) continue;
    if (placed[home - homes.begin()]) fail("cannot load the layout: id %d was given twice", id);
    if (!is_usable(vector.data(), ivf.d))
      fail("cannot load the layout: the vector of id %d is not finite", id);
    placed[home - homes.begin()] = true;
    ivf.invlists->add_entry(home->list, id, reinterpret_cast<const uint8_t*>(vector.data()));
    ++ivf.ntotal;
  }
  if (status < 0) fail("cannot load the layout: the row callback returned %d", status);
}

faiss::Index* read_layout(faiss::IOReader& reader, FaissApsRowCallback next_row, void* context,
                          int d) {
  const auto read_sections = [&](std::unique_ptr<faiss::Index>& stock, faiss::IOReader& in) {
    auto* ivf = dynamic_cast<faiss::IndexIVFFlat*>(stock.get());
    if (ivf == nullptr || ivf->invlists == nullptr || !std::ranges::equal(read_section(in), kTag))
      return;
    if (ivf->d != d) fail("the layout has dimension %d, not %d", ivf->d, d);
    fill_lists(*ivf, read_homes(in, ivf->nlist), next_row, context);
    EngineState engine = decode_state(read_section(in));
    MaintainerState maintainer = decode_maintainer(read_section(in));
    edit_leaf(stock, replace_leaf);
    edit_leaf(stock, wrap_leaf);
    const auto& index = dynamic_cast<IndexMaintained&>(*stock);
    index.settings().engine().restore(std::move(engine), nullptr);
    index.maintainer().restore(std::move(maintainer));
  };
  std::unique_ptr<faiss::Index> index = read_envelope(reader, 0, read_sections);
  if (with_layout(index.get()) == nullptr)
    fail("this is no layout of version %d. A whole index needs faiss_aps_read_index", kTag[1]);
  return index.release();
}

}  // namespace

extern "C" {

int faiss_aps_has_layout(const FaissApsIndex* index) {
  return static_cast<int>(with_layout(reinterpret_cast<const faiss::Index*>(index)) != nullptr);
}

int faiss_aps_write_layout(const FaissApsIndex* index, FaissApsWriteCallback write, void* context,
                           FaissApsCall* call) {
  return guarded(call, [&] {
    const IndexMaintained* maintained = with_layout(&unwrap(index));
    if (maintained == nullptr)
      fail("only an index such as \"Maintain,IVF,APS\" has a layout: save this one whole");
    StreamWriter writer(write, context);
    maintained->maintainer().steadily([&] { write_layout(*maintained, writer); });
    writer.flush();
  });
}

int faiss_aps_read_layout(FaissApsReadCallback read, FaissApsRowCallback next_row, void* context,
                          int d, FaissApsIndex** out, FaissApsCall* call) {
  return guarded(call, [&] {
    FaissApsIndex*& made = cleared(out);
    StreamReader reader(read, context);
    required(next_row, "next_row");
    made = make_index([&] { return read_layout(reader, next_row, context, d); });
  });
}

}  // extern "C"
}  // namespace faiss_aps::capi
