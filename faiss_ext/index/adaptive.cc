#include "faiss_aps/adaptive.h"

#include <utility>

#include "faiss_aps/index_ivf_flat_aps.h"
#include "faiss_aps/index_ivf_pq_aps.h"
#include "faiss_ext/codec/pq_codec.h"
#include "faiss_ext/codec/sketch_codec.h"
#include "faiss_ext/error.h"
#include "faiss_ext/index/searching.h"
#include "faiss_ext/index/writing.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

// For a constructor to pass to FAISS's, so that what we refuse is never allocated.
size_t checked_nlist(size_t d, size_t nlist, faiss::MetricType metric) {
  check_faiss_version();
  check_space(static_cast<int64_t>(d), metric);
  check_list_count(nlist);
  return nlist;
}

size_t checked_bits(size_t bits) {
  check_code_bits(bits);
  return bits;
}

// FAISS's indexes have no move constructor, and their copies are shallow. While this lives the
// index owns nothing, so a copy that fails half way frees nothing of it.
template <class Stock>
struct Loan {
  explicit Loan(Stock& stock) : index(stock) {
    checked_nlist(index.d, index.nlist, index.metric_type);
    track_lists(index);
    own_fields = std::exchange(index.own_fields, false);
    own_invlists = std::exchange(index.own_invlists, false);
  }
  ~Loan() {
    index.own_fields = own_fields;
    index.own_invlists = own_invlists;
  }
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  Stock& index;
  bool own_fields;
  bool own_invlists;
};

// We cannot follow lists that can only be iterated, such as those in a host's database, nor a
// quantizer that does not show its centroids. Writes are then FAISS's own, for `adaptive = false`.
bool is_opaque(const Adaptive& index) {
  const faiss::IndexIVF& ivf = index.ivf();
  if (ivf.invlists == nullptr || ivf.quantizer == nullptr) return false;
  return ivf.invlists->use_iterator ||
         (!index.adaptive && index.core().storage.originals == nullptr && ivf.is_trained &&
          static_cast<size_t>(ivf.quantizer->ntotal) != ivf.nlist);
}

void set_originals(Core& core, std::unique_ptr<Originals> originals) {
  if (!core.storage.codec->lossy())
    fail("this index stores the original vectors already, so it has nothing to re-rank");
  if (!originals->from_host() && core.ivf.ntotal > 0) {
    fail(
        "cannot start to keep originals: the index already holds %d vectors. Reset it and add them "
        "again, or let the host supply them with supply_originals()",
        core.ivf.ntotal);
  }
  // A calibration with the host's vectors holds for any callback that gives the same ones.
  const Originals* before = core.storage.originals.get();
  if (before == nullptr || !before->from_host() || !originals->from_host())
    core.recall.restore(std::make_shared<RecallModel>(core.recall.model().caps));
  core.storage.set_originals(std::move(originals));
  core.fidelity->review();
  core.prepare();
}

void take_ownership(faiss::IndexIVF& from, faiss::IndexIVF& to) {
  to.own_fields = std::exchange(from.own_fields, false);
  to.own_invlists = std::exchange(from.own_invlists, false);
}

}  // namespace

Adaptive::Adaptive() = default;
Adaptive::~Adaptive() = default;
faiss::IndexIVF& Adaptive::ivf() const { return core_->ivf; }
Statistics Adaptive::statistics(std::optional<std::string_view> label) const {
  return searching::statistics(*core_, label);
}
void Adaptive::set_nprobe(size_t nprobe) { core_->nprobe.set(nprobe); }

void Adaptive::calibrate(idx_t n, const float* queries) {
  constexpr idx_t kMinQueries = 50;
  check_vectors(n, queries, ivf().d, "calibrate on");
  if (n < kMinQueries)
    fail("calibrating needs at least %d queries, and got %d; 1000 are better", kMinQueries, n);
  const ThreadLimit limit(max_threads);
  core_->refresh();
  const std::span sample(queries, n * ivf().d);
  core_->install(core_->recalibration.calibrate(core_->recall.model().caps, sample));
  core_->linking.calibrate(sample);
}

void Adaptive::set_links(size_t count) {
  check_links(count, core_->storage.codec->lossy());
  if (count == links()) return;
  const ThreadLimit limit(max_threads);
  core_->refresh();
  core_->recall.restore(std::nullopt);
  core_->storage.set_links(count);
  core_->storage.follow_outside_edits();  // No vector has changed, so this counts as no write.
  core_->refresh();
  core_->linking.advance(INFINITY, nullptr);
}

size_t Adaptive::links() const {
  return core_->storage.links ? core_->storage.links->graph.degree() : 0;
}

void Adaptive::resync() {
  core_->storage.close();
  core_->recall.note_write(2 * core_->recall.staleness.calibrated_size, 0);  // as if all were new
  core_->refresh();
}

ProbeOptions Adaptive::probe_options() const {
  core_->refresh();
  return core_->recall.model().caps.options();
}

void Adaptive::set_probe_options(const ProbeOptions& options) {
  check_options(options);
  const ThreadLimit limit(max_threads);
  core_->refresh();
  const probe::Caps caps(options, ivf().d);
  ModelPtr model = core_->storage.is_open() ? core_->recalibration.calibrate(caps) : nullptr;
  core_->recall.restore(std::make_shared<RecallModel>(caps));  // Audits hold for one geometry only.
  core_->install(std::move(model));
}

void Adaptive::keep_originals(Precision precision) {
  set_originals(*core_, std::make_unique<Originals>(ivf().d, precision));
}

void Adaptive::supply_originals(OriginalsCallback callback) {
  if (!callback) fail("the callback for originals is empty");
  set_originals(*core_, std::make_unique<Originals>(ivf().d, std::move(callback)));
}

void Adaptive::map_originals(const std::string& folder) {
  Originals* originals = core_->storage.originals.get();
  if (originals == nullptr || originals->from_host())
    fail("the index keeps no originals to map: build it with \"Rerank\"");
  originals->move_to_folder(folder);
}

template <class Stock>
IndexIVFAdaptive<Stock>::IndexIVFAdaptive(Stock& stock) : Stock(Loan(stock).index) {}

template <class Stock>
void IndexIVFAdaptive<Stock>::train(idx_t n, const float* x) {
  writing::train(*core_, n, x);
}

template <class Stock>
void IndexIVFAdaptive<Stock>::add_with_ids(idx_t n, const float* x, const idx_t* xids) {
  is_opaque(*this) ? Stock::add_with_ids(n, x, xids) : writing::add(*core_, n, x, xids, nullptr);
}

template <class Stock>
void IndexIVFAdaptive<Stock>::add_core(idx_t n, const float* x, const idx_t* xids,
                                       const idx_t* precomputed_idx, void* inverted_list_context) {
  is_opaque(*this) ? Stock::add_core(n, x, xids, precomputed_idx, inverted_list_context)
                   : writing::add(*core_, n, x, xids, precomputed_idx);
}

template <class Stock>
void IndexIVFAdaptive<Stock>::add_sa_codes(idx_t n, const uint8_t* codes, const idx_t* xids) {
  is_opaque(*this) ? Stock::add_sa_codes(n, codes, xids)
                   : writing::add_codes(*core_, n, codes, xids);
}

template <class Stock>
size_t IndexIVFAdaptive<Stock>::remove_ids(const faiss::IDSelector& sel) {
  return is_opaque(*this) ? Stock::remove_ids(sel) : writing::remove(*core_, sel);
}

template <class Stock>
void IndexIVFAdaptive<Stock>::update_vectors(int n, const idx_t* ids, const float* x) {
  is_opaque(*this) ? Stock::update_vectors(n, ids, x) : writing::update(*core_, n, ids, x, true);
}

template <class Stock>
void IndexIVFAdaptive<Stock>::reset() {
  is_opaque(*this) ? Stock::reset() : writing::reset(*core_);
}

template <class Stock>
void IndexIVFAdaptive<Stock>::check_compatible_for_merge(const faiss::Index& other) const {
  writing::check_merge(*core_, other, typeid(Stock));
}

template <class Stock>
void IndexIVFAdaptive<Stock>::merge_from(faiss::Index& other, idx_t add_id) {
  check_compatible_for_merge(other);
  writing::merge(*core_, dynamic_cast<Stock&>(other), add_id);
}

template <class Stock>
void IndexIVFAdaptive<Stock>::search(idx_t n, const float* x, idx_t k, float* distances,
                                     idx_t* labels, const faiss::SearchParameters* params) const {
  searching::search(*core_, n, x, k, distances, labels, nullptr, params);
}

template <class Stock>
void IndexIVFAdaptive<Stock>::search_and_reconstruct(idx_t n, const float* x, idx_t k,
                                                     float* distances, idx_t* labels, float* recons,
                                                     const faiss::SearchParameters* params) const {
  searching::search(*core_, n, x, k, distances, labels, recons, params);
}

template <class Stock>
void IndexIVFAdaptive<Stock>::range_search(idx_t n, const float* x, float radius,
                                           faiss::RangeSearchResult* result,
                                           const faiss::SearchParameters* params) const {
  searching::range_search(*core_, n, x, radius, *result, params);
}

template struct IndexIVFAdaptive<faiss::IndexIVFFlat>;

IndexIVFFlatAPS::IndexIVFFlatAPS(faiss::Index* quantizer, size_t d, size_t nlist,
                                 faiss::MetricType metric)
    : IndexIVFAdaptive(quantizer, d, checked_nlist(d, nlist, metric), metric) {
  core_ = std::make_unique<Core>(*this, *this, make_sketch_codec(*this));
}

IndexIVFFlatAPS::IndexIVFFlatAPS() {
  core_ = std::make_unique<Core>(*this, *this, make_sketch_codec(*this));
}

IndexIVFFlatAPS::IndexIVFFlatAPS(faiss::IndexIVFFlat&& stock) : IndexIVFAdaptive(stock) {
  core_ = std::make_unique<Core>(*this, *this, make_sketch_codec(*this));
  take_ownership(stock, *this);
}

template struct IndexIVFAdaptive<faiss::IndexIVFPQ>;

IndexIVFPQAPS::IndexIVFPQAPS(faiss::Index* quantizer, size_t d, size_t nlist, size_t M,
                             size_t nbits_per_idx, faiss::MetricType metric)
    : IndexIVFAdaptive(quantizer, d, checked_nlist(d, nlist, metric), M,
                       checked_bits(nbits_per_idx), metric) {
  core_ = std::make_unique<Core>(*this, *this, make_pq_codec(*this, pq));
}

IndexIVFPQAPS::IndexIVFPQAPS() {
  core_ = std::make_unique<Core>(*this, *this, make_pq_codec(*this, pq));
}

IndexIVFPQAPS::IndexIVFPQAPS(faiss::IndexIVFPQ&& stock) : IndexIVFAdaptive(stock) {
  core_ = std::make_unique<Core>(*this, *this, make_pq_codec(*this, pq));
  take_ownership(stock, *this);
}

void IndexIVFPQAPS::reconstruct_from_offset(int64_t list_no, int64_t offset, float* recons) const {
  const Originals* originals = core_->storage.originals.get();
  const float* x = originals != nullptr
                       ? originals->get(invlists->get_single_id(list_no, offset), recons)
                       : nullptr;
  if (x == nullptr) {
    IndexIVFPQ::reconstruct_from_offset(list_no, offset, recons);
  } else if (x != recons) {
    std::copy_n(x, d, recons);
  }
}

}  // namespace faiss_aps
