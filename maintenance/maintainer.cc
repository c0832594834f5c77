#include "maintenance/maintainer.h"

#include <absl/cleanup/cleanup.h>
#include <faiss/IndexHNSW.h>
#include <faiss/IndexIVFPQ.h>

#include <algorithm>
#include <boost/unordered/unordered_flat_set.hpp>
#include <cmath>
#include <tuple>

#include "faiss_aps/cancel.h"
#include "faiss_ext/error.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

// Lossy codes are trained once and kept for good, so they wait for a fair sample.
constexpr size_t kMinForCodes = 4096;

Adaptive& settings_of(faiss::IndexIVF& ivf, std::optional<maintenance::Attachment>& attachment) {
  maintenance::check_maintainable(ivf);
  auto* ours = dynamic_cast<Adaptive*>(&ivf);
  if (ours != nullptr && ours->core().observer != nullptr) fail("the index is maintained already");
  track_lists(ivf);  // They may have been replaced since the index was made.
  return ours != nullptr ? *ours : attachment.emplace(ivf);
}

void check_new(const faiss::DirectMap& map, std::span<const idx_t> ids) {
  boost::unordered_flat_set<idx_t> seen;
  for (const idx_t id : ids) {
    if (map.hashtable.contains(id) || !seen.insert(id).second)
      fail("id %d is in use already. Nothing was changed", id);
  }
}

}  // namespace

Maintainer::Maintainer(faiss::IndexIVF& ivf, faiss::Index& outer)
    : ivf_(ivf),
      outer_(outer),
      settings_(settings_of(ivf, attachment_)),
      core_(settings_.core()),
      history_(core_.storage),
      scheduler_(core_, lock_, history_) {
  if (const auto* graph = dynamic_cast<const faiss::IndexHNSW*>(ivf.quantizer)) {
    graph_ = {graph->hnsw.nb_neighbors(1), graph->hnsw.efSearch, graph->hnsw.efConstruction};
  }
  ivf.set_direct_map_type(faiss::DirectMap::Hashtable);
  if (!ivf.is_trained) open_buffer();
  outer_.ntotal = ivf.ntotal;
  outer_.is_trained = ivf.is_trained;  // It can do without, but wrappers train only what says no.
  totals_.lists_before = totals_.lists_after = ivf.nlist;
  core_.observer = &history_;
}

Maintainer::~Maintainer() {
  background_.reset();
  core_.observer = nullptr;
}

void Maintainer::choose_nlist() {
  automatic_nlist_ = true;
  outer_.is_trained = outer_.is_trained || !core_.storage.codec->lossy();
}

void Maintainer::prepare() {
  core_.refresh();
  scheduler_.install(core_.recalibration.advance(INFINITY));
}

void Maintainer::read(absl::FunctionRef<void(Core&)> work) {
  const ThreadLimit limit(settings_.max_threads);  // for the pre-training buffer's sake
  const ReaderLock among_readers(lock_);
  work(active());
}

void Maintainer::under_writer_lock(absl::FunctionRef<void()> work) {
  const WriterLock only_writer(lock_);
  work();
}

void Maintainer::exclusively(absl::FunctionRef<void()> work) {
  const WriterLock only_writer(lock_);
  const ExclusiveLock alone(lock_);
  work();
}

// `change` returns the number of vectors that it wrote.
void Maintainer::write(absl::FunctionRef<size_t()> change) {
  const ThreadLimit limit(settings_.max_threads);
  size_t written = 0;
  {
    const ExclusiveLock alone(lock_);
    const absl::Cleanup catch_up = [this] {
      active().prepare();
      outer_.ntotal = active().ivf.ntotal;
    };
    written = change();
    outer_.is_trained = true;
  }
  after_write(written);
}

size_t Maintainer::least_to_train() const {
  const auto* with_pq = dynamic_cast<const faiss::IndexIVFPQ*>(&ivf_);
  return core_.storage.codec->lossy()
             ? std::max(kMinForCodes, with_pq != nullptr ? 4 * with_pq->pq.ksub : 0)
             : 1;
}

void Maintainer::open_buffer() {
  auto quantizer = std::make_unique<faiss::IndexFlat>(ivf_.d, ivf_.metric_type);
  quantizer->add(1, std::vector<float>(ivf_.d).data());
  buffer_ = std::make_unique<IndexIVFFlatAPS>(quantizer.get(), ivf_.d, 1, ivf_.metric_type);
  buffer_->own_fields = quantizer.release() != nullptr;
  buffer_->recall_target = 1;
  buffer_->set_direct_map_type(faiss::DirectMap::Hashtable);
  // It is never calibrated, so it is exact at any target.
  buffer_->core().observer = &history_;
}

void Maintainer::train_now(idx_t n, const float* x) {
  const bool has_centroids = static_cast<size_t>(ivf_.quantizer->ntotal) == ivf_.nlist;
  if (!has_centroids) {
    // Only a start: the cost model takes it from here.
    const size_t wanted = automatic_nlist_ ? static_cast<size_t>(1.5 * std::sqrt(n)) : ivf_.nlist;
    const size_t per_list = automatic_nlist_ ? 128 : ivf_.cp.min_points_per_centroid;
    const size_t nlist = std::max<size_t>(1, std::min(wanted, n / std::max<size_t>(per_list, 1)));
    core_.nprobe.begin_with(nlist);
    ListEditor(core_.storage).set_nlist(nlist);
  }
  // FAISS would warn about a single list, and about a sample whose size we chose.
  faiss::ClusteringParameters unused;
  auto* with_pq = dynamic_cast<faiss::IndexIVFPQ*>(&ivf_);
  faiss::ClusteringParameters& codes = with_pq != nullptr ? with_pq->pq.cp : unused;
  const absl::Cleanup restore = [&, before = std::pair(ivf_.cp, codes)] {
    std::tie(ivf_.cp, codes) = before;
  };
  ivf_.cp.min_points_per_centroid = codes.min_points_per_centroid = 1;
  writing::train(core_, n, x);
}

// Trains on what the pre-training buffer holds, unless that is done, and moves it in.
void Maintainer::empty_buffer() {
  std::vector<idx_t> ids;
  std::vector<float> vectors;
  export_vectors(buffer_->core(), ids, vectors);
  const auto n = static_cast<idx_t>(ids.size());
  if (!ivf_.is_trained) train_now(n, vectors.data());
  core_.ids.note(buffer_->core().ids.next - 1);
  writing::add(core_, n, vectors.data(), ids.data(), nullptr);  // Nothing may fail after this.
  buffer_ = nullptr;
}

void Maintainer::train(idx_t n, const float* x) {
  check_vectors(n, x, ivf_.d, "train on");
  const WriterLock only_writer(lock_);
  write([&] {
    if (buffer_ && static_cast<size_t>(n) >= least_to_train()) {
      if (!ivf_.is_trained) train_now(n, x);
      empty_buffer();
    }
    return 0;
  });
}

void Maintainer::add(idx_t n, const float* x, const idx_t* ids, IfPresent if_present) {
  const WriterLock only_writer(lock_);
  put(n, x, ids, if_present);
}

void Maintainer::put(idx_t n, const float* x, const idx_t* ids, IfPresent if_present) {
  const bool replace = if_present == IfPresent::replace || if_present == IfPresent::required;
  check_vectors(n, x, ivf_.d, replace ? "upsert" : "add");
  if (replace && n > 0 && ids == nullptr) fail("upsert needs an id for each vector");
  const ThreadLimit limit(settings_.max_threads);
  core_.refresh();
  if (buffer_) {
    check_before_training(ivf_, n, x);
  } else {
    scheduler_.make_room(n, x);
  }
  write([&] {
    // The pre-training buffer does not know that an index with originals will take each id only
    // once.
    const bool must_be_new = if_present == IfPresent::refuse ||
                             (!replace && buffer_ && core_.storage.originals != nullptr);
    if (must_be_new && ids != nullptr)
      check_new(active().ivf.direct_map, {ids, static_cast<size_t>(n)});
    if (buffer_ && static_cast<size_t>(n) >= least_to_train()) {
      if (!ivf_.is_trained) train_now(n, x);
      empty_buffer();
    }
    if (replace) {
      writing::update(active(), n, ids, x, if_present == IfPresent::required);
    } else {
      writing::add(active(), n, x, ids, nullptr);
    }
    return n;
  });
}

size_t Maintainer::remove(const faiss::IDSelector& selector) {
  const WriterLock only_writer(lock_);
  size_t removed = 0;
  write([&] { return removed = writing::remove(active(), selector); });
  return removed;
}

void Maintainer::merge_from(Maintainer& other, idx_t add_id) {
  // In a fixed order, or two opposite merges would wait for each other.
  const WriterLock first(std::min(this, &other, std::less())->lock_);
  const WriterLock second(std::max(this, &other, std::less())->lock_);
  outer_.check_compatible_for_merge(other.outer_);
  std::vector<idx_t> ids;
  std::vector<float> vectors;
  export_vectors(other.active(), ids, vectors);
  std::vector<idx_t> shifted = ids;
  for (idx_t& id : shifted) id = shifted_id(id, add_id);
  put(std::ssize(ids), vectors.data(), shifted.data(), IfPresent::refuse);
  const CancelScope too_late(nullptr);
  other.write([&] { return writing::remove(other.active(), faiss::IDSelectorAll()); });
}

void Maintainer::reset() {
  const WriterLock only_writer(lock_);
  write([&] {
    writing::reset(active());
    scheduler_.forget();
    return 0;
  });
}

void Maintainer::export_vectors(Core& core, std::vector<idx_t>& ids, std::vector<float>& vectors) {
  core.refresh();
  const ListStore& store = core.storage.store();
  std::vector<float> buffer(store.centroids().d());
  for (size_t list = 0; list < store.centroids().size(); ++list) {
    const ListView view = store.open(list);
    for (size_t i = 0; i < view.size; ++i) {
      const float* x = store.vector(view, i, buffer.data());
      ids.push_back(view.ids[i]);
      vectors.insert(vectors.end(), x, x + buffer.size());
    }
  }
}

MaintainerState Maintainer::state() {
  MaintainerState state{scheduler_.state, automatic_nlist_, graph_};
  if (buffer_) {
    export_vectors(buffer_->core(), state.waiting_ids, state.waiting);
    state.last_id = buffer_->core().ids.next - 1;
  }
  return state;
}

void Maintainer::restore(MaintainerState state) {
  if (state.waiting.size() != state.waiting_ids.size() * ivf_.d)
    fail("the saved state is damaged: its waiting vectors are cut");
  scheduler_.state = std::move(state.scheduler);
  if (state.automatic_nlist) choose_nlist();
  graph_ = state.graph;
  outer_.is_trained = outer_.is_trained || !state.waiting_ids.empty();
  if (!state.waiting_ids.empty() && !buffer_) open_buffer();
  if (buffer_) {
    buffer_->add_with_ids(static_cast<idx_t>(state.waiting_ids.size()), state.waiting.data(),
                          state.waiting_ids.data());
    buffer_->core().ids.note(state.last_id);
  }
  outer_.ntotal = active().ivf.ntotal;
}

}  // namespace faiss_aps
