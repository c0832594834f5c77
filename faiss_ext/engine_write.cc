#include <faiss/IndexIDMap.h>
#include <faiss/invlists/OnDiskInvertedLists.h>
#include <boost/unordered/unordered_flat_set.hpp>

#include <algorithm>
#include <numeric>

#include "faiss_ext/engine.h"
#include "faiss_ext/error.h"
#include "faiss_ext/faiss_versions.h"
#include "faiss_ext/probe/parallel.h"
#include "faiss_ext/training.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

using faiss::DirectMap;

void check_writable(const faiss::InvertedLists* lists, const char* action) {
  const auto* on_disk = dynamic_cast<const faiss::OnDiskInvertedLists*>(lists);
  if ((on_disk != nullptr && on_disk->read_only) ||
      dynamic_cast<const faiss::ReadOnlyInvertedLists*>(lists) != nullptr || are_views(lists)) {
    fail(
        "cannot %s: the lists are mapped or read-only. Load the index without mmap flags to change "
        "it",
        action);
  }
}

const Originals* originals_of(const faiss::IndexIVF& index) {
  const auto* ours = dynamic_cast<const Adaptive*>(&index);
  return ours != nullptr ? ours->engine().originals() : nullptr;
}

// The write is done by now, and standing queries that fail to follow it are worth nothing.
void follow_or_drop(std::optional<StandingQueries>& queries, absl::FunctionRef<void()> follow) {
  try {
    follow();
  } catch (const std::bad_alloc&) {
    queries.reset();
  }
}

// Makes the direct map's room for these ids, so that filling it in cannot fail.
void reserve_in_map(DirectMap& map, std::span<const idx_t> ids) {
  if (map.type == DirectMap::Array) {
    map.array.resize(std::max<size_t>(map.array.size(), std::ranges::max(ids) + 1), -1);
  } else if (map.type == DirectMap::Hashtable) {
    for (const idx_t id : ids) map.hashtable.try_emplace(id, -1);
  }
}

void unreserve_in_map(DirectMap& map, std::span<const idx_t> ids) {
  while (!map.array.empty() && map.array.back() == -1) map.array.pop_back();
  for (const idx_t id : ids) {
    const auto entry = map.hashtable.find(id);
    if (entry != map.hashtable.end() && entry->second == -1) map.hashtable.erase(entry);
  }
}

}  // namespace

void Engine::begin_write(const char* action) {
  check_writable(ivf_.invlists, action);
  if (originals_ && originals_->read_only())
    fail("cannot %s: the originals are mapped from the index's file. Call map_originals() first",
         action);
  if (stamp() != stamp_) catch_up();
  store();
}

void Engine::end_write(size_t changes, size_t moves) {
  // An epoch is a change of 4%. A vector that only moves to a better list matters less.
  constexpr size_t kEpochsPerTurnover = 25;
  constexpr size_t kMovesPerChange = 4;
  ledger_.changes += changes;
  ledger_.epoch_changes += changes + (moves + kMovesPerChange - 1) / kMovesPerChange;
  const size_t per_epoch = 1 + ivf_.ntotal / kEpochsPerTurnover;
  ledger_.epoch += ledger_.epoch_changes / per_epoch;
  ledger_.epoch_changes %= per_epoch;
  steering_->tuner.set_epoch(ledger_.epoch);
  if (ivf_.nprobe == 1) publish_nprobe();
  // The write itself is done, so a calibration that fails must not make it look undone.
  stamp_ = store_ && store_->lags() ? 0 : stamp();
  owes_calibration_ = observer_ == nullptr && calibration_is_due();
  // The stock search needs none, so there it is left to the first call that does.
  if (settings_.adaptive) prepare();
}

void Engine::train(idx_t n, const float* x) {
  const probe::ThreadLimit limit(settings_.max_threads);
  check_space(ivf_);
  if (codec_->lossy() && ivf_.ntotal > 0)
    fail("cannot train: new codebooks would ruin the %d stored codes. Reset the index first",
         ivf_.ntotal);
  train_ivf(ivf_, n, x, settings_.adaptive);
  standing_.reset();
  rebuild();
  catch_up();
  end_write(0);
}

std::vector<idx_t> Engine::assign(size_t n, const float* x) const {
  const Centroids& centroids = store().centroids();
  std::vector<idx_t> lists(n);
  if (centroids.has_own_centres() || (settings_.adaptive && centroids.can_assign())) {
    centroids.assign(n, x, lists.data());
    return lists;
  }
  ivf_.quantizer->assign(static_cast<idx_t>(n), x, lists.data());
  // A graph may find nothing, and FAISS would then drop the vector.
  for (size_t row = 0; row < n; ++row) {
    if (lists[row] < 0) centroids.assign(1, x + row * ivf_.d, &lists[row]);
  }
  return lists;
}

std::vector<idx_t> Engine::automatic_ids(size_t n) const {
  const bool dense = ledger_.ids_are_positions || ivf_.direct_map.type == DirectMap::Array;
  const idx_t first = dense ? ivf_.ntotal : ledger_.next_id;
  if (static_cast<size_t>(std::numeric_limits<idx_t>::max() - first) < n) {
    fail("there are no automatic ids left after %d: use add_with_ids", first);
  }
  std::vector<idx_t> ids(n);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

// Adds all entries or none. Either `x` or `codes` may be null.
void Engine::insert(std::span<const idx_t> lists, const idx_t* ids, const float* x,
                    const uint8_t* codes) {
  const size_t n = lists.size();
  for (size_t row = 0; row < n; ++row) {
    if (lists[row] < 0 || static_cast<size_t>(lists[row]) >= ivf_.nlist) {
      fail("row %d is assigned to list %d, outside 0 to %d. Nothing was changed", row, lists[row],
           ivf_.nlist - 1);
    }
  }
  std::vector<uint8_t> buffer;
  if (codes == nullptr) codes = codec_->encode(lists, x, settings_.adaptive, buffer);
  if (originals_) originals_->reserve(n, store().centroids().router().mean());
  DirectMap& map = ivf_.direct_map;
  std::vector<Position> positions;
  try {
    reserve_in_map(map, {ids, n});
    positions = store_->append(lists, ids, codes);
  } catch (...) {
    unreserve_in_map(map, {ids, n});
    stamp_ = 0;
    throw;
  }
  for (size_t row = 0; row < n; ++row) {
    const auto place =
        static_cast<idx_t>(faiss::lo_build(positions[row].list, positions[row].offset));
    if (map.type == DirectMap::Array) map.array[ids[row]] = place;
    if (map.type == DirectMap::Hashtable) map.hashtable[ids[row]] = place;
    note_id(ids[row]);
    if (originals_ && x != nullptr) originals_->put(ids[row], x + row * ivf_.d);
  }
  ivf_.ntotal += static_cast<idx_t>(n);
}

void Engine::note_added(size_t n, const float* x, const idx_t* ids, StandingQueries::Draw drawn) {
  if (standing_) follow_or_drop(standing_, [&] { standing_->add(n, x, ids, std::move(drawn)); });
}

void Engine::add(idx_t n, const float* x, const idx_t* ids, const idx_t* lists) {
  const probe::ThreadLimit limit(settings_.max_threads);
  check_vectors(n, x, ivf_.d, "add");
  begin_write("add");
  if (n == 0) return;
  ivf_.direct_map.check_can_add(ids);
  const auto made_ids = automatic_ids(ids == nullptr ? n : 0);
  const auto made_lists = assign(lists == nullptr ? n : 0, x);
  if (ids == nullptr) ids = made_ids.data();
  if (originals_) originals_->check_new({ids, static_cast<size_t>(n)});
  auto drawn = draw_standing(n, x, ids);
  insert(lists == nullptr ? made_lists : std::span(lists, n), ids, x, nullptr);
  note_added(n, x, ids, std::move(drawn));
  end_write(n);
}

void Engine::add_codes(idx_t n, const uint8_t* codes, const idx_t* ids) {
  const probe::ThreadLimit limit(settings_.max_threads);
  begin_write("add");
  if (n <= 0) return;
  if (originals_ && !originals_->from_host())
    fail("cannot add codes to an index that keeps originals: add the vectors");
  if (ledger_.ids_are_positions) ids = nullptr;  // An id map passes its own on, by mistake.
  ivf_.direct_map.check_can_add(ids);
  std::vector<idx_t> lists(n);
  std::vector<uint8_t> bare(n * ivf_.code_size);
  std::vector<float> decoded(ivf_.d);
  for (idx_t row = 0; row < n; ++row, codes += ivf_.sa_code_size()) {
    lists[row] = ivf_.decode_listno(codes);
    std::copy_n(codes + ivf_.coarse_code_size(), ivf_.code_size, &bare[row * ivf_.code_size]);
    const probe::ThreadLimit alone(1);
    ivf_.sa_decode(1, codes, decoded.data());
    if (!is_usable(decoded.data(), ivf_.d))
      fail("cannot add row %d: its code is not finite. Nothing was changed", row);
  }
  const auto made_ids = automatic_ids(ids == nullptr ? n : 0);
  insert(lists, ids == nullptr ? made_ids.data() : ids, nullptr, bare.data());
  end_write(n);
}

// For an index that has become empty.
void Engine::release_lists() {
  rebuild();
  if (store_) store_->release();
  ivf_.direct_map.hashtable.rehash(0);
}

// An id map closes the gaps in its table, so each id here must fall by the number removed below it.
void Engine::close_gaps(std::vector<idx_t> removed) {
  std::ranges::sort(removed);
  const auto renamed = [&](idx_t id) {
    return id - (std::ranges::lower_bound(removed, id) - removed.begin());
  };
  store_->rename(renamed);
  if (originals_) originals_->rename(renamed);
  if (standing_) follow_or_drop(standing_, [&] { standing_->rename(renamed); });
  ledger_.next_id = ivf_.ntotal;
  const DirectMap::Type type = ivf_.direct_map.type;
  ivf_.set_direct_map_type(DirectMap::NoMap);
  ivf_.set_direct_map_type(type);
}

std::vector<idx_t> Engine::ids_at(std::span<const Position> positions) const {
  std::vector<idx_t> ids(positions.size());
  std::ranges::transform(positions, ids.begin(),
                         [this](Position position) { return store_->id_at(position); });
  return ids;
}

size_t Engine::remove(const faiss::IDSelector& selector) {
  if (!ivf_.is_trained) return 0;
  const probe::ThreadLimit limit(settings_.max_threads);
  begin_write("remove");
  if (dynamic_cast<const faiss::IDSelectorTranslated*>(&selector) != nullptr) number_by_position();
  if (ivf_.direct_map.type == DirectMap::Array && !ledger_.ids_are_positions) {
    fail(
        "cannot remove with an Array direct map: call set_direct_map_type(DirectMap::Hashtable) "
        "first");
  }
  std::vector<Position> positions = store_->find(selector);
  std::vector<idx_t> removed = ids_at(positions);
  store_->erase(positions);
  ivf_.ntotal -= static_cast<idx_t>(positions.size());
  for (size_t i = 0; originals_ && i < removed.size(); ++i) originals_->erase(removed[i]);
  if (standing_) follow_or_drop(standing_, [&] { standing_->remove(removed); });
  if (ledger_.ids_are_positions && !removed.empty()) close_gaps(std::move(removed));
  if (ivf_.ntotal == 0 && !positions.empty()) release_lists();
  end_write(positions.size());
  return positions.size();
}

void Engine::update(idx_t n, const idx_t* ids, const float* x, bool must_exist) {
  const probe::ThreadLimit limit(settings_.max_threads);
  check_vectors(n, x, ivf_.d, "update with");
  begin_write("update");
  if (ivf_.direct_map.no())
    fail("update_vectors needs a direct map: call set_direct_map_type() first");
  // Where an id comes twice, its last row counts.
  boost::unordered_flat_set<idx_t> seen;
  std::vector<idx_t> kept_ids;
  std::vector<float> kept;
  for (idx_t row = n; row-- > 0;) {
    if (!seen.insert(ids[row]).second) continue;
    const DirectMap& map = ivf_.direct_map;
    if (must_exist && !map.hashtable.contains(ids[row]) &&
        static_cast<size_t>(ids[row]) >= map.array.size()) {
      fail("cannot update id %d, in row %d: it is not in the index. Nothing was changed", ids[row],
           row);
    }
    kept_ids.push_back(ids[row]);
    kept.insert(kept.end(), x + row * ivf_.d, x + (row + 1) * ivf_.d);
  }
  if (kept_ids.empty()) return;
  std::vector<Position> old =
      store_->find(faiss::IDSelectorArray(kept_ids.size(), kept_ids.data()));
  const std::vector<idx_t> replaced = ids_at(old);
  auto drawn = draw_standing(kept_ids.size(), kept.data(), kept_ids.data());
  // The new entries go in first, as only that can fail.
  insert(assign(kept_ids.size(), kept.data()), kept_ids.data(), kept.data(), nullptr);
  store_->erase(old);
  ivf_.ntotal -= static_cast<idx_t>(old.size());
  if (standing_) follow_or_drop(standing_, [&] { standing_->remove(replaced); });
  note_added(kept_ids.size(), kept.data(), kept_ids.data(), std::move(drawn));
  end_write(old.size() + kept_ids.size());
}

void Engine::reset() {
  check_writable(ivf_.invlists, "reset");
  ivf_.IndexIVF::reset();
  ledger_.next_id = 0;
  if (originals_) originals_->clear();
  standing_.reset();
  release_lists();
  end_write(ledger_.calibrated_size);
}

void Engine::check_merge(const faiss::Index& other, const std::type_info& stock_type) const {
  const faiss::Index& self = ivf_;
  if (typeid(other) != typeid(self) && typeid(other) != stock_type)
    fail("can only merge indexes of the same type");
  if (&other == &self) fail("cannot merge an index into itself");
  const auto& source = dynamic_cast<const faiss::IndexIVF&>(other);
  if (source.d != ivf_.d || source.metric_type != ivf_.metric_type || source.nlist != ivf_.nlist ||
      source.code_size != ivf_.code_size || source.quantizer->ntotal != ivf_.quantizer->ntotal) {
    fail("cannot merge indexes that differ in dimension, metric, nlist or code size");
  }
  if (!source.direct_map.no() || !ivf_.direct_map.no())
    fail("cannot merge indexes that have a direct map: turn it off first");
  codec_->check_same_codes(source);
  if (originals_ && !originals_->from_host() && originals_of(source) == nullptr)
    fail("cannot merge: this index keeps originals, and the other has none");
  std::vector<float> ours(ivf_.d);
  std::vector<float> theirs(ivf_.d);
  for (idx_t list = 0;
       faiss::check_compatible_for_merge_expensive_check && list < ivf_.quantizer->ntotal; ++list) {
    ivf_.quantizer->reconstruct(list, ours.data());
    source.quantizer->reconstruct(list, theirs.data());
    if (ours != theirs)
      fail("cannot merge: centroid %d differs. Add the other index's vectors instead", list);
  }
}

void Engine::merge(faiss::IndexIVF& other, idx_t add_id) {
  const probe::ThreadLimit limit(settings_.max_threads);
  begin_write("merge");
  check_writable(other.invlists, "merge");
  if (ledger_.ids_are_positions) add_id = ivf_.ntotal;  // An id map appends the other's table.
  std::vector<idx_t> lists;
  std::vector<idx_t> ids;
  std::vector<uint8_t> codes;
  codes.reserve(other.ntotal * other.code_size);
  for (size_t list = 0; list < other.nlist; ++list) {
    const ListView view(*other.invlists, list);
    lists.insert(lists.end(), view.size, static_cast<idx_t>(list));
    for (size_t i = 0; i < view.size; ++i) ids.push_back(view.ids[i] + add_id);
    codes.insert(codes.end(), view.codes, view.code(view.size));
  }
  if (ids.empty()) return;
  std::vector<float> vectors;
  if (originals_ && !originals_->from_host()) {
    originals_->check_new(ids);
    std::vector<float> buffer(ivf_.d);
    for (const idx_t id : ids) {
      const float* x = originals_of(other)->get(id - add_id, buffer.data());
      if (x == nullptr)
        fail("cannot merge: the other index has no original for id %d", id - add_id);
      vectors.insert(vectors.end(), x, x + ivf_.d);
    }
  }
  auto both = merge_standing(other, add_id);
  const size_t added = both ? 0 : vectors.size() / ivf_.d;
  auto drawn = draw_standing(added, vectors.data(), ids.data());
  insert(lists, ids.data(), vectors.empty() ? nullptr : vectors.data(), codes.data());
  if (both) standing_ = std::move(both);
  note_added(added, vectors.data(), ids.data(), std::move(drawn));
  other.reset();
  end_write(ids.size());
}

}  // namespace faiss_aps
