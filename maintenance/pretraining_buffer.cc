#include "maintenance/pretraining_buffer.h"

#include <absl/cleanup/cleanup.h>
#include <faiss/IndexIVFPQ.h>

#include "faiss_ext/error.h"
#include "faiss_ext/index/writing.h"

namespace faiss_aps::maintenance {

void PretrainingBuffer::open() {
  const faiss::IndexIVF& ivf = core_.ivf;
  auto quantizer = std::make_unique<faiss::IndexFlat>(ivf.d, ivf.metric_type);
  quantizer->add(1, std::vector<float>(ivf.d).data());
  flat_ = std::make_unique<IndexIVFFlatAPS>(quantizer.get(), ivf.d, 1, ivf.metric_type);
  flat_->own_fields = quantizer.release() != nullptr;
  flat_->recall_target = 1;
  flat_->set_direct_map_type(faiss::DirectMap::Hashtable);
  // With an observer it is never calibrated, so it is exact at any target.
  flat_->core().observer = &observer_;
}

bool PretrainingBuffer::can_close_with(size_t vectors) const {
  // Lossy codes are trained once and kept for good, so they wait for a fair sample.
  constexpr size_t kMinForCodes = 4096;
  constexpr size_t kMinPerCodeword = 4;
  if (!is_open()) return false;
  const auto* with_pq = dynamic_cast<const faiss::IndexIVFPQ*>(&core_.ivf);
  const size_t codewords = with_pq != nullptr ? with_pq->pq.ksub : 0;
  return vectors >=
         (core_.storage.codec->lossy() ? std::max(kMinForCodes, kMinPerCodeword * codewords) : 1);
}

void PretrainingBuffer::train(std::span<const float> x) {
  faiss::IndexIVF& ivf = core_.ivf;
  const size_t n = x.size() / ivf.d;
  if (std::cmp_not_equal(ivf.quantizer->ntotal, ivf.nlist)) {
    // Only a start: the cost model takes it from here.
    const size_t wanted = automatic_nlist ? static_cast<size_t>(1.5 * std::sqrt(n)) : ivf.nlist;
    const size_t per_list = automatic_nlist ? 128 : ivf.cp.min_points_per_centroid;
    const size_t nlist = std::max<size_t>(1, std::min(wanted, n / std::max<size_t>(per_list, 1)));
    core_.nprobe.begin_with(nlist);
    ListEditor(core_.storage).set_nlist(nlist);
  }
  // FAISS would warn about a single list, and about a sample whose size we chose.
  faiss::ClusteringParameters unused;
  auto* with_pq = dynamic_cast<faiss::IndexIVFPQ*>(&ivf);
  faiss::ClusteringParameters& codes = with_pq != nullptr ? with_pq->pq.cp : unused;
  const absl::Cleanup restore = [&, before = std::pair(ivf.cp, codes)] {
    std::tie(ivf.cp, codes) = before;
  };
  ivf.cp.min_points_per_centroid = codes.min_points_per_centroid = 1;
  writing::train(core_, static_cast<idx_t>(n), x.data());
}

void PretrainingBuffer::close(std::span<const float> training) {
  std::vector<idx_t> ids;
  std::vector<float> vectors;
  export_vectors(flat_->core(), ids, vectors);
  if (!core_.ivf.is_trained) train(training.empty() ? vectors : training);
  core_.ids.note(flat_->core().ids.next - 1);
  writing::add(core_, std::ssize(ids), vectors.data(), ids.data());  // Nothing may fail after this.
  flat_ = nullptr;
}

void PretrainingBuffer::save(MaintainerState& state) const {
  if (!is_open()) return;
  export_vectors(flat_->core(), state.waiting_ids, state.waiting);
  state.last_id = flat_->core().ids.next - 1;
}

void PretrainingBuffer::restore(const MaintainerState& state) {
  if (state.waiting.size() != state.waiting_ids.size() * core_.ivf.d)
    fail("the saved state is damaged: its waiting vectors are cut");
  if (!state.waiting_ids.empty() && !is_open()) open();
  if (!is_open()) return;
  flat_->add_with_ids(std::ssize(state.waiting_ids), state.waiting.data(),
                      state.waiting_ids.data());
  flat_->core().ids.note(state.last_id);
}

void export_vectors(Core& core, std::vector<idx_t>& ids, std::vector<float>& vectors) {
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

}  // namespace faiss_aps::maintenance
