#include "faiss_ext/index/writing.h"

#include <boost/unordered/unordered_flat_set.hpp>

#include <algorithm>

#include "faiss_ext/error.h"
#include "faiss_ext/index/training.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/validation.h"

namespace faiss_aps::writing {
namespace {

using faiss::DirectMap;

// The steps that writes are made of. Making one readies the index for them.
class Write {
 public:
  Write(Core& core, const char* action)
      : core_(core),
        ivf_(core.ivf),
        limit_(core.settings.max_threads),
        originals_(core.storage.originals.get()) {
    Storage::check_writable(ivf_, action);
    if (originals_ != nullptr) originals_->prepare_write(action);
    core.catch_up();
    core.storage.store();
  }

  std::vector<idx_t> assign(size_t n, const float* x) const {
    const Centroids& centroids = store().centroids();
    std::vector<idx_t> lists(n);
    if (centroids.has_routing_centroids() || (core_.settings.adaptive && centroids.can_assign())) {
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

  // Adds all entries or none. Either `x` or `codes` may be null.
  void insert(std::span<const idx_t> lists, const idx_t* ids, const float* x,
              const uint8_t* codes = nullptr) {
    const size_t n = lists.size();
    for (size_t row = 0; row < n; ++row) {
      if (lists[row] < 0 || static_cast<size_t>(lists[row]) >= ivf_.nlist) {
        fail("row %d is assigned to list %d, outside 0 to %d. Nothing was changed", row, lists[row],
             ivf_.nlist - 1);
      }
    }
    std::vector<uint8_t> buffer;
    if (codes == nullptr) codes = store().codec().encode(lists, x, core_.settings.adaptive, buffer);
    if (x != nullptr) store().codec().check_codes(lists, codes);
    if (originals_ != nullptr) originals_->reserve(n, store().centroids().router().mean());
    store().insert(lists, ids, codes);
    for (size_t row = 0; row < n; ++row) {
      core_.ids.note(ids[row]);
      if (originals_ != nullptr && x != nullptr) originals_->put(ids[row], x + row * ivf_.d);
    }
  }

  // Entries that are about to go, with all that is needed to remove them without failing.
  struct Leaving {
    std::vector<Position> positions;
    std::vector<idx_t> ids;
    std::vector<uint32_t> exposed;  // lists
  };

  Leaving find(const faiss::IDSelector& selector) const {
    Leaving found{store().find(selector)};
    for (const Position position : found.positions) found.ids.push_back(store().id_at(position));
    if (core_.settings.adaptive)
      found.exposed = ListEditor(core_.storage).lists_centred_on(found.positions);
    return found;
  }

  void erase(Leaving& leaving) {
    store().erase(leaving.positions);
    ivf_.ntotal -= std::ssize(leaving.ids);
    core_.fidelity->removed(leaving.ids);
  }

  // An id map closes the gaps in its table, so each id must fall by the number removed below it.
  void close_gaps(std::vector<idx_t>& removed) {
    std::ranges::sort(removed);
    const auto renamed = [&](idx_t id) {
      return id - (std::ranges::lower_bound(removed, id) - removed.begin());
    };
    store().rename(renamed);
    if (originals_ != nullptr) originals_->rename(renamed);
    core_.fidelity->renamed(renamed);
    core_.ids.next = ivf_.ntotal;
    const DirectMap::Type type = ivf_.direct_map.type;
    ivf_.set_direct_map_type(DirectMap::NoMap);
    ivf_.set_direct_map_type(type);
  }

  // The vectors are gone by now, so a failure must not make the write look undone.
  void replace_centroids(const Leaving& left) try {
    for (const uint32_t list : left.exposed) ListEditor(core_.storage).replace_centroid(list);
  } catch (const std::bad_alloc&) {
    core_.storage.close();
  }

 private:
  ListStore& store() const { return core_.storage.store(); }

  Core& core_;
  faiss::IndexIVF& ivf_;
  ThreadLimit limit_;
  Originals* originals_;
};

Core* core_of(const faiss::IndexIVF& index) {
  const auto* ours = dynamic_cast<const Adaptive*>(&index);
  return ours != nullptr ? &ours->core() : nullptr;
}

void clear(Core& core) {
  core.ivf.IndexIVF::reset();
  core.ids.next = 0;
  if (core.storage.originals) core.storage.originals->clear();
  core.fidelity->cleared();
  ListEditor(core.storage).release();
  core.note_write(core.recall.staleness.calibrated_size);
}

bool keeps_originals(const Core& core) {
  return core.storage.originals && !core.storage.originals->from_host();
}

}  // namespace

void train(Core& core, idx_t n, const float* x) {
  const ThreadLimit limit(core.settings.max_threads);
  check_space(core.ivf);
  if (core.storage.codec->lossy() && core.ivf.ntotal > 0)
    fail("cannot train: new codebooks would ruin the %d stored codes. Reset the index first",
         core.ivf.ntotal);
  train_ivf(core.ivf, n, x, core.settings.adaptive);
  core.fidelity->cleared();
  core.storage.close();
  core.catch_up();
  core.note_write(0);
}

void add(Core& core, idx_t n, const float* x, const idx_t* ids, const idx_t* lists) {
  check_vectors(n, x, core.ivf.d, "add");
  Write write(core, "add");
  if (n == 0) return;
  core.ivf.direct_map.check_can_add(ids);
  const auto made_ids = core.ids.automatic(core.ivf, ids == nullptr ? n : 0);
  const auto made_lists = write.assign(lists == nullptr ? n : 0, x);
  if (ids == nullptr) ids = made_ids.data();
  if (core.storage.originals) core.storage.originals->check_new({ids, static_cast<size_t>(n)});
  core.fidelity->adding(n, x, ids);
  write.insert(lists == nullptr ? made_lists : std::span(lists, n), ids, x);
  core.fidelity->added(n, x, ids);
  core.note_write(n);
}

void add_codes(Core& core, idx_t n, const uint8_t* codes, const idx_t* ids) {
  const faiss::IndexIVF& ivf = core.ivf;
  Write write(core, "add");
  if (n <= 0) return;
  if (keeps_originals(core))
    fail("cannot add codes to an index that keeps originals: add the vectors");
  if (core.ids.are_positions) ids = nullptr;  // An id map passes its own on, by mistake.
  core.ivf.direct_map.check_can_add(ids);
  std::vector<idx_t> lists(n);
  std::vector<uint8_t> bare(n * ivf.code_size);
  std::vector<float> decoded(ivf.d);
  for (idx_t row = 0; row < n; ++row, codes += ivf.sa_code_size()) {
    lists[row] = ivf.decode_listno(codes);
    std::copy_n(codes + ivf.coarse_code_size(), ivf.code_size, &bare[row * ivf.code_size]);
    const ThreadLimit alone(1);
    ivf.sa_decode(1, codes, decoded.data());
    if (!is_usable(decoded.data(), ivf.d))
      fail("cannot add row %d: its code is not finite. Nothing was changed", row);
  }
  const auto made_ids = core.ids.automatic(ivf, ids == nullptr ? n : 0);
  write.insert(lists, ids == nullptr ? made_ids.data() : ids, nullptr, bare.data());
  core.note_write(n);
}

size_t remove(Core& core, const faiss::IDSelector& selector) {
  if (!core.ivf.is_trained) return 0;
  Write write(core, "remove");
  core.ids.are_positions = core.ids.are_positions || is_from_id_map(selector, core.ivf);
  if (core.ivf.direct_map.type == DirectMap::Array && !core.ids.are_positions) {
    fail(
        "cannot remove with an Array direct map: call set_direct_map_type(DirectMap::Hashtable) "
        "first");
  }
  Write::Leaving leaving = write.find(selector);
  if (leaving.ids.empty()) return 0;
  write.erase(leaving);
  if (core.storage.originals) {
    for (const idx_t id : leaving.ids) core.storage.originals->erase(id);
  }
  if (core.ids.are_positions) write.close_gaps(leaving.ids);
  write.replace_centroids(leaving);
  if (core.ivf.ntotal == 0) ListEditor(core.storage).release();
  core.note_write(leaving.ids.size());
  return leaving.ids.size();
}

void update(Core& core, idx_t n, const idx_t* ids, const float* x, bool must_exist) {
  const size_t d = core.ivf.d;
  const DirectMap& map = core.ivf.direct_map;
  check_vectors(n, x, d, "update with");
  Write write(core, "update");
  if (map.no()) fail("update_vectors needs a direct map: call set_direct_map_type() first");

  // Where an id comes twice, its last row counts.
  boost::unordered_flat_set<idx_t> seen;
  std::vector<idx_t> kept_ids;
  std::vector<float> kept;
  for (idx_t row = n; row-- > 0;) {
    if (!seen.insert(ids[row]).second) continue;
    if (must_exist && !map.hashtable.contains(ids[row]) &&
        static_cast<size_t>(ids[row]) >= map.array.size()) {
      fail("cannot update id %d, in row %d: it is not in the index. Nothing was changed", ids[row],
           row);
    }
    kept_ids.push_back(ids[row]);
    kept.insert(kept.end(), x + row * d, x + (row + 1) * d);
  }
  if (kept_ids.empty()) return;

  Write::Leaving old = write.find(faiss::IDSelectorArray(kept_ids.size(), kept_ids.data()));
  core.fidelity->adding(kept_ids.size(), kept.data(), kept_ids.data());
  // The new entries go in first, as only that can fail.
  write.insert(write.assign(kept_ids.size(), kept.data()), kept_ids.data(), kept.data());
  write.erase(old);
  core.fidelity->added(kept_ids.size(), kept.data(), kept_ids.data());
  // Lossy codes that have just come into such a list depend on its centroid.
  if (core.storage.codec->lossy())
    std::erase_if(old.exposed, [&](uint32_t list) { return core.ivf.get_list_size(list) > 0; });
  write.replace_centroids(old);
  core.note_write(old.ids.size() + kept_ids.size());
}

void reset(Core& core) {
  if (!core.ivf.is_trained) {
    clear(core);
    return;
  }
  Write write(core, "reset");
  const Write::Leaving all = write.find(faiss::IDSelectorAll());
  clear(core);
  write.replace_centroids(all);
}

void check_merge(const Core& core, const faiss::Index& other, const std::type_info& stock_type) {
  const faiss::IndexIVF& ivf = core.ivf;
  if (typeid(other) != typeid(ivf) && typeid(other) != stock_type)
    fail("can only merge indexes of the same type");
  if (&other == &ivf) fail("cannot merge an index into itself");
  const auto& source = dynamic_cast<const faiss::IndexIVF&>(other);
  if (source.d != ivf.d || source.metric_type != ivf.metric_type || source.nlist != ivf.nlist ||
      source.code_size != ivf.code_size || source.quantizer->ntotal != ivf.quantizer->ntotal) {
    fail("cannot merge indexes that differ in dimension, metric, nlist or code size");
  }
  if (!source.direct_map.no() || !ivf.direct_map.no())
    fail("cannot merge indexes that have a direct map: turn it off first");
  core.storage.codec->check_same_codes(source);
  if (keeps_originals(core) && (core_of(source) == nullptr || !core_of(source)->storage.originals))
    fail("cannot merge: this index keeps originals, and the other has none");
  // A removal can replace a few centroids, which matters only to codes that are measured from one.
  std::vector<float> ours(ivf.d);
  std::vector<float> theirs(ivf.d);
  size_t differ = 0;
  for (idx_t list = 0;
       faiss::check_compatible_for_merge_expensive_check && list < ivf.quantizer->ntotal; ++list) {
    ivf.quantizer->reconstruct(list, ours.data());
    source.quantizer->reconstruct(list, theirs.data());
    if (ours == theirs) continue;
    if (2 * ++differ > ivf.nlist || (core.storage.codec->lossy() && source.get_list_size(list) > 0))
      fail("cannot merge: centroid %d differs. Add the other index's vectors instead", list);
  }
}

void merge(Core& core, faiss::IndexIVF& other, idx_t add_id) {
  Write write(core, "merge");
  Storage::check_writable(other, "merge");
  if (core.ids.are_positions) add_id = core.ivf.ntotal;  // An id map appends the other's table.
  std::vector<idx_t> lists;
  std::vector<idx_t> ids;
  std::vector<uint8_t> codes;
  codes.reserve(other.ntotal * other.code_size);
  for (size_t list = 0; list < other.nlist; ++list) {
    const ListView view(*other.invlists, list);
    lists.insert(lists.end(), view.size, static_cast<idx_t>(list));
    for (size_t i = 0; i < view.size; ++i) ids.push_back(shifted_id(view.ids[i], add_id));
    codes.insert(codes.end(), view.codes, view.code(view.size));
  }
  if (ids.empty()) return;

  Core* const theirs = core_of(other);
  std::vector<float> vectors;
  if (keeps_originals(core)) {
    core.storage.originals->check_new(ids);
    std::vector<float> buffer(other.d);
    for (const idx_t id : ids) {
      const float* x = theirs->storage.originals->get(id - add_id, buffer.data());
      if (x == nullptr)
        fail("cannot merge: the other index has no original for id %d", id - add_id);
      vectors.insert(vectors.end(), x, x + other.d);
    }
  }
  const size_t known = vectors.size() / other.d;
  if (theirs != nullptr) Write(*theirs, "merge");
  if (theirs == nullptr || !core.fidelity->merging(*theirs->fidelity, add_id))
    core.fidelity->adding(known, vectors.data(), ids.data());
  write.insert(lists, ids.data(), vectors.empty() ? nullptr : vectors.data(), codes.data());
  core.fidelity->added(known, vectors.data(), ids.data());
  // Its vectors have only moved, so its centroids stay as they are, for the next merge.
  theirs != nullptr ? clear(*theirs) : other.reset();
  core.note_write(ids.size());
}

std::vector<ListId> reshape(Core& core, const Reshape& change) {
  const Write write(core, "maintain");
  const size_t lists_before = core.ivf.nlist;
  std::vector<ListId> ids = ListEditor(core.storage).reshape(change);
  core.nprobe.scale(lists_before);
  core.note_write(0, change.from.size());
  return ids;
}

}  // namespace faiss_aps::writing
