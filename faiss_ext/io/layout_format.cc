#include "faiss_ext/io/layout_format.h"

#include <faiss/IndexIVFFlat.h>

#include <algorithm>

#include "faiss_ext/error.h"
#include "faiss_ext/io/bytes.h"
#include "faiss_ext/io/envelope.h"
#include "faiss_ext/io/index_format.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

// The first section. The second byte is the version.
constexpr std::array<uint8_t, 2> kTag{'L', 1};

// Where one id is.
struct [[gnu::packed]] Home {
  idx_t id;
  uint32_t list;
};

idx_t id_of(const Home& home) { return home.id; }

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

std::vector<Home> read_homes(faiss::IOReader& in, size_t nlist) {
  std::vector<Home> homes = from_bytes<Home>(read_section(in));
  if (!std::ranges::is_sorted(homes, {}, id_of) ||
      std::ranges::any_of(homes, [&](const Home& home) { return home.list >= nlist; })) {
    fail("the layout is damaged: its ids are out of order, or in lists that it lacks");
  }
  return homes;
}

// Returns where each of `homes` has been put.
std::vector<std::optional<Position>> fill_lists(faiss::IndexIVF& ivf,
                                                const std::vector<Home>& homes, NextRow next_row) {
  // Lists that grew by doubling would hold half as much memory again.
  std::vector<size_t> sizes(ivf.nlist);
  for (const Home& home : homes) ++sizes[home.list];
  for (size_t list = 0; list < ivf.nlist; ++list) {
    ivf.invlists->resize(list, sizes[list]);
    ivf.invlists->resize(list, 0);
  }
  std::vector<float> vector(ivf.d);
  std::vector<std::optional<Position>> placed(homes.size());
  idx_t id = 0;
  while (next_row(id, vector.data())) {
    const auto home = std::ranges::lower_bound(homes, id, {}, id_of);
    if (home == homes.end() || home->id != id) continue;
    if (placed[home - homes.begin()]) fail("cannot load the layout: id %d was given twice", id);
    if (!is_usable(vector.data(), ivf.d))
      fail("cannot load the layout: the vector of id %d is not finite", id);
    const size_t offset =
        ivf.invlists->add_entry(home->list, id, reinterpret_cast<const uint8_t*>(vector.data()));
    placed[home - homes.begin()] = {home->list, static_cast<uint32_t>(offset)};
    ++ivf.ntotal;
  }
  return placed;
}

}  // namespace

void write_layout_file(faiss::IOWriter& out, const faiss::IndexIVF& ivf, const SavedState& state) {
  faiss::IndexIVFFlat empty(ivf.quantizer, ivf.d, ivf.nlist, ivf.metric_type);
  empty.nprobe = ivf.nprobe;
  const std::vector<Home> homes = homes_in(ivf);
  write_envelope(out, empty, [&](faiss::IOWriter& sections) {
    write_section(sections, kTag);
    // Before the state, so that read_index cannot take this for an empty index.
    write_section(sections, bytes_of(homes));
    write_section(sections, encode_state(state.core));
    write_section(sections, encode_state(*state.maintainer));
    if (state.core.links > 0) write_links(sections, state.links);
  });
}

std::unique_ptr<faiss::Index> read_layout_file(faiss::IOReader& in, int d, NextRow next_row,
                                               SavedState& state) {
  auto index =
      read_envelope(in, 0, [&](std::unique_ptr<faiss::Index>& stock, faiss::IOReader& sections) {
        auto* ivf = dynamic_cast<faiss::IndexIVFFlat*>(stock.get());
        if (ivf == nullptr || ivf->invlists == nullptr ||
            !std::ranges::equal(read_section(sections), kTag))
          return;
        if (ivf->d != d) fail("the layout has dimension %d, not %d", ivf->d, d);
        auto placed = fill_lists(*ivf, read_homes(sections, ivf->nlist), next_row);
        state = {true, decode_core(read_section(sections)),
                 decode_maintainer(read_section(sections))};
        if (state.core.links == 0) return;
        state.links = read_links(sections);
        state.link_order = std::move(placed);
      });
  if (!state.maintainer)
    fail("this is no layout of version %d. A whole index needs faiss_aps_read_index", kTag[1]);
  return index;
}

}  // namespace faiss_aps
