#include "faiss_ext/store/list_store.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "faiss_ext/error.h"
#include "faiss_ext/faiss_versions.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/sampling.h"
#include "faiss_ext/store/filter.h"

namespace faiss_aps {
namespace {

using faiss::idx_t;

idx_t packed(Position position) {
  return static_cast<idx_t>(faiss::lo_build(position.list, position.offset));
}

std::unique_ptr<MirroredLists> mirror_of(const faiss::IndexIVF& ivf) {
  auto* blocks = dynamic_cast<faiss::BlockInvertedLists*>(ivf.invlists);
  return blocks != nullptr ? std::make_unique<MirroredLists>(ivf, *blocks) : nullptr;
}

// Where each run of equal `list_of` starts in [0, n), and then n.
template <class ListOf>
std::vector<size_t> runs(size_t n, ListOf list_of) {
  std::vector<size_t> starts;
  for (size_t i = 0; i < n; ++i) {
    if (i == 0 || list_of(i) != list_of(i - 1)) starts.push_back(i);
  }
  starts.push_back(n);
  return starts;
}

}  // namespace

ListStore::ListStore(StoreParts& parts)
    : parts_(parts),
      ivf_(parts.ivf),
      detector_(parts.detector),
      mirror_(mirror_of(ivf_)),
      lists_(mirror_ ? mirror_.get() : ivf_.invlists),
      tracked_(dynamic_cast<TrackedLists*>(lists_)),
      centroids_(*ivf_.quantizer, ivf_.metric_type, &parts.routing_centroids),
      shapes_(centroids_),
      listeners_{parts.codec.get()} {
  if (tracked_ != nullptr) tracked_->edits.resize(ivf_.nlist);
  detector_.watch(tracked_);
  parts.codec->start(centroids_);
  if (parts.links) {
    parts.links->start();
    listeners_.push_back(parts.links.get());
  }
  open_lists(0);
}

void ListStore::open_lists(size_t first) {
  parts_.ids.resize(ivf_.nlist);
  detector_.note_frame(parts_.ids.limit());
  for (size_t list = first; list < ivf_.nlist; ++list) {
    for (StoreListener* listener : listeners_) listener->opened(open(list));
  }
}

void ListStore::copy_vector(Position position, float* out) const {
  const ListView view = open(position.list);
  const float* x = vector(view, position.offset, out);
  if (x != out) std::copy_n(x, ivf_.d, out);
}

// Points the direct map's entry for `id` to `to`, or to nothing, if it now points to `from`.
void ListStore::remap(idx_t id, Position from, std::optional<Position> to) {
  faiss::DirectMap& map = ivf_.direct_map;
  if (map.type == faiss::DirectMap::Array) {
    if (map.array[id] == packed(from)) map.array[id] = to ? packed(*to) : -1;
  } else if (const auto entry = map.hashtable.find(id);
             entry != map.hashtable.end() && entry->second == packed(from)) {
    if (to) {
      entry->second = packed(*to);
    } else {
      map.hashtable.erase(entry);
    }
  }
}

std::vector<Position> ListStore::find(const faiss::IDSelector& selector) const {
  std::vector<Position> found;
  const faiss::DirectMap& map = ivf_.direct_map;
  const auto look_up = [&](const auto& ids) {
    for (const idx_t id : ids) {
      if (static_cast<size_t>(id) < map.array.size()) found.push_back(unpack(map.array[id]));
      if (const auto entry = map.hashtable.find(id); entry != map.hashtable.end())
        found.push_back(unpack(entry->second));
    }
    std::ranges::sort(found);
    found.erase(std::ranges::unique(found).begin(), found.end());
    return found;
  };
  // The map holds one entry for each id, so it finds everything only while no id is doubled.
  if (map.hashtable.size() + map.array.size() == static_cast<size_t>(ivf_.ntotal)) {
    if (const auto* array = exactly<faiss::IDSelectorArray>(selector))
      return look_up(std::span(array->ids, array->n));
    if (const auto* batch = exactly<faiss::IDSelectorBatch>(selector)) return look_up(batch->set);
    constexpr uint64_t kScansPerLookUp = 64;
    const auto* range = exactly<faiss::IDSelectorRange>(selector);
    if (range != nullptr && range->imin <= range->imax &&
        static_cast<uint64_t>(range->imax) - range->imin <= ivf_.ntotal / kScansPerLookUp) {
      return look_up(std::views::iota(range->imin, range->imax));
    }
  }
  const Filter filter(selector);
  std::vector<uint32_t> passed;
  for (uint32_t list = 0; list < ivf_.nlist; ++list) {
    const ListView view = open(list);
    passed.resize(std::max(passed.size(), view.size + Filter::kOverhang));
    for (const uint32_t offset :
         std::span(passed).first(filter.select({view.ids, view.size}, passed.data()))) {
      found.push_back({list, offset});
    }
  }
  return found;
}

std::vector<size_t> ListStore::list_starts() const {
  std::vector<size_t> starts(ivf_.nlist + 1);
  for (size_t list = 0; list < ivf_.nlist; ++list)
    starts[list + 1] = starts[list] + lists_->list_size(list);
  return starts;
}

Position ListStore::position_of(size_t number, std::span<const size_t> starts) {
  const size_t list = std::ranges::upper_bound(starts, number) - starts.begin() - 1;
  return {static_cast<uint32_t>(list), static_cast<uint32_t>(number - starts[list])};
}

std::vector<Position> ListStore::positions() const {
  std::vector<Position> all;
  all.reserve(shapes_.vectors());
  for (uint32_t list = 0; list < ivf_.nlist; ++list) {
    for (uint32_t offset = 0; offset < lists_->list_size(list); ++offset)
      all.push_back({list, offset});
  }
  return all;
}

std::vector<Position> ListStore::sample(size_t count) const {
  const std::vector<size_t> starts = list_starts();
  std::vector<Position> drawn;
  for (const size_t number : draw_distinct(starts.back(), count))
    drawn.push_back(position_of(number, starts));
  return drawn;
}

// The list's shape is left to be published.
void ListStore::announce(size_t list, size_t first) try {
  const ListView view = open(list);
  for (StoreListener* listener : listeners_) listener->appended(view, first);
  if (first == 0) shapes_.clear(list);
  std::vector<float> buffer(view.size > first ? ivf_.d : 0);
  for (size_t i = first; i < view.size; ++i)
    shapes_.count(list, codec().decode(view, i, buffer.data()), 1);
  detector_.note(view);
} catch (...) {
  detector_.forget(ids().id(list));
  throw;
}

size_t ListStore::announce_outside_edits() {
  std::vector<size_t> stale;
  size_t changed = 0;
  for (size_t list = 0; list < ivf_.nlist; ++list) {
    const ListView view = open(list);
    if (is_current(view)) continue;
    stale.push_back(list);
    const size_t before = shapes_.size(list);
    changed += std::max(view.size, before) -
               (detector_.has_same_start(view) ? std::min(view.size, before) : 0);
  }
  try {
    parallel_pieces(stale.size(), 16, [&](size_t first, size_t end) {
      for (size_t i = first; i < end; ++i) announce(stale[i], 0);
    });
  } catch (...) {
    for (const size_t list : stale) detector_.forget(ids().id(list));  // None is published.
    throw;
  }
  for (const size_t list : stale) shapes_.publish(list);
  detector_.all_lists_noted();
  return changed;
}

std::vector<Position> ListStore::append(std::span<const idx_t> lists, const idx_t* ids,
                                        const uint8_t* codes) {
  std::vector<size_t> order(lists.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t row) { return lists[row]; });
  const auto starts = runs(order.size(), [&](size_t i) { return lists[order[i]]; });
  const size_t touched = starts.size() - 1;
  const auto list_of = [&](size_t run) { return static_cast<size_t>(lists[order[starts[run]]]); };

  std::vector<size_t> sizes(touched);
  for (size_t run = 0; run < touched; ++run) {
    sizes[run] = lists_->list_size(list_of(run));
    // Offsets have 32 bits.
    constexpr size_t kMaxListSize = size_t{1} << 31;
    if (sizes[run] + starts[run + 1] - starts[run] > kMaxListSize) {
      fail("list %d would pass the limit of %d vectors: use more lists", list_of(run),
           kMaxListSize);
    }
  }
  std::vector<Position> positions(lists.size());
  try {
    constexpr size_t kWorthThreads = 1000;
    const ThreadLimit limit(tracked_ != nullptr && lists.size() >= kWorthThreads ? 0 : 1);
    parallel_for(touched, [&](size_t run) {
      const size_t list = list_of(run);
      const size_t known = is_current(open(list)) ? sizes[run] : 0;
      lists_->resize(list, sizes[run] + starts[run + 1] - starts[run]);
      for (size_t i = starts[run], offset = sizes[run]; i < starts[run + 1]; ++i, ++offset) {
        lists_->update_entry(list, offset, ids[order[i]], codes + order[i] * ivf_.code_size);
        positions[order[i]] = {static_cast<uint32_t>(list), static_cast<uint32_t>(offset)};
      }
      announce(list, known);
    });
  } catch (...) {
    for (size_t run = 0; run < touched; ++run) {
      detector_.forget(parts_.ids.id(list_of(run)));
      lists_->resize(list_of(run), sizes[run]);
    }
    throw;
  }
  for (size_t run = 0; run < touched; ++run) shapes_.publish(list_of(run));
  return positions;
}

void ListStore::insert(std::span<const idx_t> lists, const idx_t* ids, const uint8_t* codes) {
  faiss::DirectMap& map = ivf_.direct_map;
  const std::span new_ids(ids, lists.size());
  const bool hashed = map.type == faiss::DirectMap::Hashtable;
  std::vector<Position> positions;
  try {
    // The direct map gets its room first, so that filling it in cannot fail.
    if (map.type == faiss::DirectMap::Array)
      map.array.resize(std::max<size_t>(map.array.size(), std::ranges::max(new_ids) + 1), -1);
    for (size_t row = 0; hashed && row < lists.size(); ++row)
      map.hashtable.try_emplace(ids[row], -1);
    positions = append(lists, ids, codes);
  } catch (...) {
    while (!map.array.empty() && map.array.back() == -1) map.array.pop_back();
    for (const idx_t id : new_ids) {
      const auto entry = map.hashtable.find(id);
      if (entry != map.hashtable.end() && entry->second == -1) map.hashtable.erase(entry);
    }
    detector_.distrust();
    throw;
  }
  for (size_t row = 0; !map.no() && row < lists.size(); ++row)
    (hashed ? map.hashtable[ids[row]] : map.array[ids[row]]) = packed(positions[row]);
  ivf_.ntotal += std::ssize(lists);
}

// Returns false if it ran out of memory: FAISS's decoders allocate.
bool ListStore::announce_erasure(Position position) try {
  const ListView view = open(position.list);
  decoded_.resize(centroids_.d());
  shapes_.count(view.list, codec().decode(view, position.offset, decoded_.data()), -1);
  for (StoreListener* listener : listeners_) listener->erasing(view, position.offset);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void ListStore::erase_entry(Position position) {
  const size_t list = position.list;
  const auto last = static_cast<uint32_t>(lists_->list_size(list) - 1);
  {
    const ListView view = open(list);
    if (!ivf_.direct_map.no()) {
      remap(view.ids[position.offset], position, std::nullopt);
      remap(view.ids[last], {position.list, last}, position);
    }
    if (position.offset != last)
      lists_->update_entry(list, position.offset, view.ids[last], view.code(last));
  }
  lists_->resize(list, last);
}

void ListStore::erase(std::span<Position> positions) {
  // From the back, so that no entry is moved before its own turn.
  std::ranges::sort(positions, std::greater());
  for (auto next = positions.begin(); next != positions.end();) {
    const size_t list = next->list;
    bool in_step = is_current(open(list));
    for (; next != positions.end() && next->list == list; ++next) {
      in_step = in_step && announce_erasure(*next);
      erase_entry(*next);
    }
    if (in_step) {
      detector_.note(open(list));
      shapes_.publish(list);
    } else {
      detector_.forget(ids().id(list));
    }
  }
}

void ListStore::move(std::span<const Position> from, std::span<const idx_t> to, const idx_t* ids,
                     const uint8_t* codes, std::span<const uint32_t> emptied) {
  std::vector<bool> is_emptied(ivf_.nlist);
  for (const uint32_t list : emptied) is_emptied[list] = true;
  std::vector<Position> holes;
  std::ranges::copy_if(from, std::back_inserter(holes),
                       [&](Position p) { return !is_emptied[p.list]; });
  const std::vector<Position> placed = append(to, ids, codes);
  for (size_t i = 0; i < from.size(); ++i) {
    remap(ids[i], from[i], placed[i]);
    for (StoreListener* listener : listeners_) listener->moved(from[i], placed[i]);
  }
  for (const uint32_t list : emptied) {
    lists_->resize(list, 0);
    announce(list, 0);  // Shrinking does not throw.
    shapes_.publish(list);
  }
  erase(holes);
}

size_t ListStore::capacity(size_t list) const {
  const auto* arrays = dynamic_cast<const faiss::ArrayInvertedLists*>(lists_);
  return arrays != nullptr ? heap_bytes(arrays->codes[list]) + heap_bytes(arrays->ids[list]) : 0;
}

void ListStore::rename(const std::function<idx_t(idx_t)>& renamed) {
  std::vector<uint8_t> code;
  for (size_t list = 0; list < ivf_.nlist; ++list) {
    const ListView view = open(list);
    const bool current = is_current(view);
    for (size_t i = 0; i < view.size; ++i) {
      if (tracked_ != nullptr && !mirror_) {
        tracked_->ids[list][i] = renamed(view.ids[i]);
      } else {
        code.assign(view.code(i), view.code(i + 1));
        lists_->update_entry(list, i, renamed(view.ids[i]), code.data());
      }
    }
    if (current) detector_.note(open(list));
  }
}

void ListStore::count_bytes(MemoryUse& bytes) const {
  codec().count_bytes(bytes);
  if (links() != nullptr) bytes.links = links()->bytes();
  bytes.routing += centroids_.bytes() + shapes_.bytes() + detector_.bytes();
  bytes.quantizers += sizeof(float) * centroids_.size() * centroids_.d();
  for (size_t list = 0; list < ivf_.nlist; ++list)
    bytes.lists += capacity(list) + 2 * sizeof(std::vector<idx_t>);
  if (mirror_) bytes.lists += mirror_->packed_bytes();
  constexpr size_t kHashNode = 32;
  const faiss::DirectMap& map = ivf_.direct_map;
  bytes.direct_map += sizeof(idx_t) * map.array.capacity() + kHashNode * map.hashtable.size() +
                      sizeof(void*) * map.hashtable.bucket_count();
}

}  // namespace faiss_aps
