// The public face of maintenance: each call goes on to the Maintainer.
#include "faiss_aps/maintenance.h"
#include "faiss_ext/error.h"
#include "faiss_ext/index/searching.h"
#include "faiss_ext/validation.h"
#include "maintenance/maintainer.h"

namespace faiss_aps {
namespace {

faiss::IndexIVF& checked(faiss::IndexIVF* ivf) {
  if (ivf == nullptr) fail("the index to maintain is null");
  check_faiss_version();
  return *ivf;
}

}  // namespace

IndexMaintained::IndexMaintained(faiss::IndexIVF* ivf) : IndexMaintained(ivf, Unprepared()) {
  maintainer_->prepare();
}

IndexMaintained::IndexMaintained(faiss::IndexIVF* ivf, Unprepared /*tag*/)
    : Index(checked(ivf).d, checked(ivf).metric_type),
      index(ivf),
      maintainer_(std::make_unique<Maintainer>(*ivf, *this)) {}

IndexMaintained::~IndexMaintained() {
  maintainer_.reset();
  if (own_fields) delete index;
}

void IndexMaintained::train(idx_t n, const float* x) { maintainer_->train(n, x); }
void IndexMaintained::add(idx_t n, const float* x) {
  maintainer_->add(n, x, nullptr, Maintainer::IfPresent::add_again);
}
void IndexMaintained::add_with_ids(idx_t n, const float* x, const idx_t* xids) {
  maintainer_->add(n, x, xids, Maintainer::IfPresent::add_again);
}
void IndexMaintained::upsert(idx_t n, const float* x, const idx_t* xids) {
  maintainer_->add(n, x, xids, Maintainer::IfPresent::replace);
}
void IndexMaintained::update_vectors(idx_t n, const idx_t* ids, const float* x) {
  maintainer_->add(n, x, ids, Maintainer::IfPresent::required);
}

size_t IndexMaintained::remove_ids(const faiss::IDSelector& sel) {
  return maintainer_->remove(sel);
}
void IndexMaintained::reset() { maintainer_->reset(); }
MaintenanceReport IndexMaintained::maintain(const MaintainOptions& options) {
  return maintainer_->maintain(options);
}
void IndexMaintained::set_background(bool on) { maintainer_->set_background(on); }
Adaptive& IndexMaintained::settings() const { return maintainer_->settings(); }

void IndexMaintained::check_compatible_for_merge(const faiss::Index& other) const {
  const auto* source = dynamic_cast<const IndexMaintained*>(&other);
  if (source == nullptr || source == this || other.d != d || other.metric_type != metric_type) {
    fail("can only merge another IndexMaintained of the same dimension and metric");
  }
  source->maintainer_->read([](Core& core) {
    if (!core.storage.is_lossless()) {
      fail(
          "cannot merge: the other index has only lossy codes, and encoding them again for our "
          "lists would make them less accurate. Add its original vectors instead");
    }
  });
}

void IndexMaintained::merge_from(faiss::Index& other, idx_t add_id) {
  check_compatible_for_merge(other);
  maintainer_->merge_from(*dynamic_cast<IndexMaintained&>(other).maintainer_, add_id);
}

void IndexMaintained::search(idx_t n, const float* x, idx_t k, float* distances, idx_t* labels,
                             const faiss::SearchParameters* params) const {
  search_and_reconstruct(n, x, k, distances, labels, nullptr, params);
}

void IndexMaintained::search_and_reconstruct(idx_t n, const float* x, idx_t k, float* distances,
                                             idx_t* labels, float* recons,
                                             const faiss::SearchParameters* params) const {
  maintainer_->read(
      [&](Core& core) { searching::search(core, n, x, k, distances, labels, recons, params); });
}

void IndexMaintained::range_search(idx_t n, const float* x, float radius,
                                   faiss::RangeSearchResult* result,
                                   const faiss::SearchParameters* params) const {
  maintainer_->read(
      [&](Core& core) { searching::range_search(core, n, x, radius, *result, params); });
}

void IndexMaintained::reconstruct(idx_t key, float* recons) const {
  maintainer_->read([&](Core& core) {
    core.refresh();
    const auto& places = core.ivf.direct_map.hashtable;
    const auto place = places.find(key);
    if (place == places.end()) fail("id %d is not in the index", key);
    core.storage.store().copy_vector(unpack(place->second), recons);
  });
}

MaintenanceReport IndexMaintained::totals() const {
  return maintainer_->with_pacer([](auto& pacer) { return pacer.totals(); });
}

MaintenanceOptions IndexMaintained::maintenance_options() const {
  return maintainer_->with_pacer([](auto& pacer) { return pacer.scheduler.state.options; });
}

void IndexMaintained::set_maintenance_options(const MaintenanceOptions& options) {
  check_options(options);
  maintainer_->with_pacer([&](auto& pacer) {
    pacer.scheduler.state.options = options;
    pacer.scheduler.forget();
  });
}

std::optional<LatencyTable> IndexMaintained::latency_table() const {
  return maintainer_->with_pacer([](auto& pacer) { return pacer.scheduler.latency(); });
}

MaintenanceReport& MaintenanceReport::operator+=(const MaintenanceReport& other) {
  for (const auto count :
       {&MaintenanceReport::splits, &MaintenanceReport::merges, &MaintenanceReport::refinements,
        &MaintenanceReport::compactions, &MaintenanceReport::discarded,
        &MaintenanceReport::vectors_moved, &MaintenanceReport::lists_before,
        &MaintenanceReport::lists_after, &MaintenanceReport::queries_seen}) {
    this->*count += other.*count;
  }
  predicted_gain += other.predicted_gain;
  seconds += other.seconds;
  finished = finished && other.finished;
  actions.insert(actions.end(), other.actions.begin(), other.actions.end());
  summary += (summary.empty() || other.summary.empty() ? "" : "\n") + other.summary;
  return *this;
}

}  // namespace faiss_aps
