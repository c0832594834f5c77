#include "faiss_ext/engine.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "faiss_ext/error.h"
#include "faiss_ext/probe/parallel.h"
#include "faiss_ext/scan/distance.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

ListHealth list_health(const faiss::InvertedLists& lists) {
  std::vector<size_t> sizes(lists.nlist);
  if (sizes.empty()) return {};
  for (size_t list = 0; list < sizes.size(); ++list) sizes[list] = lists.list_size(list);
  std::ranges::sort(sizes);
  return {.lists = sizes.size(),
          .empty = static_cast<size_t>(std::ranges::count(sizes, 0)),
          .mean = static_cast<double>(lists.compute_ntotal()) / static_cast<double>(sizes.size()),
          .p50 = sizes[sizes.size() / 2],
          .p99 = sizes[sizes.size() * 99 / 100],
          .max = sizes.back()};
}

// FAISS's sliding window writes straight to the lists, and may leave the count as it was. It
// touches most lists, so a look at a few notices it, and costs a query next to nothing.
uint64_t glance(const TrackedLists& lists) {
  constexpr size_t kLooks = 32;
  constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
  const size_t step = 1 + lists.ids.size() / kLooks;
  uint64_t sum = 0;
  for (size_t list = 0; list < lists.ids.size(); list += step)
    sum = sum * kOdd + lists.ids[list].size();
  return sum;
}

// Centroids::describes() sees only the count of a quantizer that is not flat.
bool has_centroids(const faiss::Index& quantizer, const Centroids& centroids) {
  if (!centroids.describes(quantizer)) return false;
  std::vector<float> now(centroids.d());
  for (size_t list = 0; list < centroids.size(); ++list) {
    quantizer.reconstruct(static_cast<idx_t>(list), now.data());
    if (!std::equal(now.begin(), now.end(), centroids.anchor(list))) return false;
  }
  return true;
}

}  // namespace

Engine::Engine(faiss::IndexIVF& ivf, Adaptive& settings, std::unique_ptr<Codec> codec)
    : ivf_(ivf),
      settings_(settings),
      codec_(std::move(codec)),
      steering_(std::make_unique<Steering>(probe::Caps({}, ivf.d))) {
  if (codec_->lossy()) settings.recall_target = kAutomaticTarget;
  track_lists(ivf);
}

// Reads only the index, never our own state, which another search may be bringing up to date.
uint64_t Engine::stamp() const {
  const faiss::InvertedLists* lists = ivf_.invlists;
  const faiss::Index* quantizer = ivf_.quantizer;
  if (lists == nullptr || quantizer == nullptr) return 0;
  const bool tracked = typeid(*lists) == typeid(TrackedLists);
  const auto* ours = tracked ? static_cast<const TrackedLists*>(lists) : nullptr;
  const uint64_t edits = tracked ? ours->all_edits.load() + glance(*ours) : 0;
  const auto* flat = dynamic_cast<const faiss::IndexFlat*>(quantizer);
  const float* rows = flat != nullptr && flat->ntotal > 0 ? flat->get_xb() : nullptr;
  const uint32_t first = rows != nullptr ? std::bit_cast<uint32_t>(rows[0]) : 0;
  return absl::HashOf(lists, tracked, edits, quantizer, quantizer->ntotal, rows, first, ivf_.nlist,
                      ivf_.ntotal, ivf_.is_trained);
}

void Engine::refresh() {
  const auto is_current = [this] { return stamp() == stamp_ && !owes_calibration_; };
  if (is_current()) return;
  const std::scoped_lock lock(refresh_mutex_);
  if (is_current()) return;
  const probe::ThreadLimit limit(settings_.max_threads);
  if (stamp() != stamp_) catch_up();
  calibrate_if_due();
  stamp_ = stamp();
  owes_calibration_ = false;
}

void Engine::prepare() noexcept {
  try {
    refresh();
  } catch (const std::exception&) {
    stamp_ = 0;
  }
}

void Engine::catch_up() {
  const bool moved = store_ && !has_centroids(*ivf_.quantizer, store_->centroids());
  if (moved) centres_.clear();
  if (moved || !store_ || !store_->fits()) rebuild();
  if (!store_) return;
  ledger_.changes += store_->catch_up();
  for (size_t list = 0; list < ivf_.nlist; ++list) {
    const ListView view = store_->open(list);
    for (size_t i = 0; i < view.size; ++i) note_id(view.ids[i]);
  }
}

void Engine::rebuild() {
  searchers_.reset();
  store_.reset();
  if (!ivf_.is_trained || ivf_.invlists == nullptr || ivf_.invlists->use_iterator) return;
  check_space(ivf_);
  if (ivf_.nlist == 0 || static_cast<size_t>(ivf_.quantizer->ntotal) != ivf_.nlist ||
      ivf_.invlists->nlist != ivf_.nlist) {
    fail(
        "the index has nlist %d, but %d centroids and %d lists: they must be equal, and at least 1",
        ivf_.nlist, ivf_.quantizer->ntotal, ivf_.invlists->nlist);
  }
  if (centres_.size() != ivf_.nlist * ivf_.d) centres_.clear();
  store_.emplace(ivf_, *codec_, centres_);
  searchers_.emplace(*store_, originals_.get());
}

const ListStore& Engine::store() const {
  if (store_) return *store_;
  if (!ivf_.is_trained) fail("the index is not trained: call train() first");
  fail(
      "the index has no lists that can be read directly, which a recall target needs: set adaptive "
      "= false");
}

EngineState Engine::state() {
  refresh();
  return {.recall_target = settings_.recall_target,
          .confidence = settings_.confidence,
          .adaptive = settings_.adaptive,
          .learning = settings_.learning,
          .spherical = ivf_.cp.spherical,
          .ledger = ledger_,
          .options = options(),
          .gauges = steering_->gauges,
          .calibration = steering_->tuner.calibration(),
          .learned = steering_->tuner.state(),
          .standing = standing_ ? standing_->saved() : StandingQueries::State(),
          .centres = centres_,
          .has_originals = originals_ != nullptr};
}

void Engine::restore(EngineState state, std::unique_ptr<Originals> originals) {
  originals_ = std::move(originals);
  centres_ = std::move(state.centres);
  rebuild();
  settings_.recall_target = state.recall_target;
  settings_.confidence = state.confidence;
  settings_.adaptive = state.adaptive;
  settings_.learning = state.learning;
  ivf_.cp.spherical = state.spherical;
  catch_up();
  ledger_ = state.ledger;
  if (!state.options.geometry) {
    // The calibration belongs to a user's geometry, which a file cannot hold.
    state.options.geometry = ProbeOptions().geometry;
    state.calibration = {};
    state.learned = {};
  }
  steering_ =
      std::make_unique<Steering>(probe::Caps(state.options, ivf_.d), std::move(state.gauges));
  steering_->tuner.reset(std::move(state.calibration), state.learned);
  steering_->tuner.set_epoch(ledger_.epoch);
  restore_standing(std::move(state.standing));
  calibrate_if_due();
  stamp_ = stamp();
}

Statistics Engine::statistics() {
  refresh();
  Statistics out{.recall_target = target_at(kUsualK),
                 .reference = "original vectors",
                 .simd = scan::simd_target()};
  monitor_.report(out);
  report_ceiling(out);
  out.bytes.calibration =
      steering_->tuner.bytes() + steering_->caps.bytes() + (standing_ ? standing_->bytes() : 0);
  out.bytes.originals = originals_ ? originals_->bytes() : 0;
  if (store_) {
    out.list_health = list_health(*ivf_.invlists);
    store_->count_bytes(out.bytes);
  }
  return out;
}

}  // namespace faiss_aps
