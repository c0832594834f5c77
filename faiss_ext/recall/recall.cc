#include <algorithm>
#include <utility>

#include "faiss_ext/codec/reranking.h"
#include "faiss_ext/error.h"
#include "faiss_ext/index/core.h"
#include "faiss_ext/recall/calibrator.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {

// Whether queries are coming while the index changes. Their audits then follow each change.
bool Engine::is_audited() const {
  return ledger_.epoch > 0 && settings_.learning && steering_->tuner.has_seen_queries();
}

bool Engine::calibration_is_due() const {
  if (!store_ || (originals_ && !originals_->available())) return false;
  if ((store_->shapes().vectors() >= kLeastToCalibrate) != steering_->calibrated()) return true;
  // The model follows the lists' shapes, so it lasts through much change. A ceiling moves sooner.
  double lasts = is_audited() ? 2 : 0.5;
  if (!steering_->gauges.code_loss.ladder.empty()) lasts = 0.25;
  const auto [fewer, more] = std::minmax(ivf_.nlist, ledger_.calibrated_nlist);
  const size_t size = std::min(ledger_.calibrated_size, store_->shapes().vectors());
  return static_cast<double>(ledger_.changes) > lasts * static_cast<double>(size) ||
         static_cast<double>(more) > (1 + lasts) * static_cast<double>(fewer);
}

std::unique_ptr<Steering> Engine::make_steering(const Steering& before,
                                                std::span<const float> queries) {
  const auto standing = standing_ ? std::optional(standing_->caught_up()) : std::nullopt;
  return Calibrator(store(), *searchers_, originals_.get(), standing ? &*standing : nullptr)
      .run(before, queries, queries.empty() && !codec_->lossy() && is_audited());
}

void Engine::install(std::unique_ptr<Steering> steering) {
  // Queries that came while the index changed may well follow its newest part, as the sample does
  // not.
  const bool was_asked = is_audited();
  steering_ = std::move(steering);
  if (searchers_) searchers_->release();  // Its deepest surveys leave megabytes of scratch.
  ledger_.epoch = was_asked ? 1 : 0;
  ledger_.epoch_changes = 0;
  steering_->tuner.set_epoch(ledger_.epoch);
  ledger_.calibrated_size = store().shapes().vectors();
  ledger_.calibrated_nlist = ivf_.nlist;
  ledger_.changes = 0;
  if (!steering_->gauges.code_loss.ladder.empty() &&
      settings_.recall_target <= ceiling_at(kUsualK)) {
    ledger_.reached_target = settings_.recall_target;
  }
  publish_nprobe();
}

void Engine::calibrate_if_due() {
  if (observer_ == nullptr && calibration_is_due()) install(make_steering());
}

// Paths that go round our search read `nprobe`. Unless the user has set it, we keep it right.
void Engine::publish_nprobe() {
  if (!settings_.adaptive || ivf_.ntotal == 0 ||
      (ivf_.nprobe != ledger_.own_nprobe && ivf_.nprobe != 1))
    return;
  const std::vector<float>& recall = steering_->gauges.fixed_recall;
  const float aim = aim_for(kUsualK, {target_at(kUsualK)}).target;
  ledger_.own_nprobe_target = settings_.recall_target;
  if (aim == 1 || recall.empty()) {
    // All but the farthest list will do where that holds too few, and then `nprobe = nlist`, as a
    // user writes it, is not mistaken for ours.
    const bool all = (1 - aim) * static_cast<float>(ivf_.nlist) < 0.5F || ivf_.nlist < 8;
    ivf_.nprobe = ledger_.own_nprobe = ivf_.nlist - (all ? 0 : 1);
    return;
  }
  // A graph finds only so many lists, however many it is asked for.
  const size_t enough =
      1 + (std::ranges::lower_bound(recall, std::min(aim, recall.back())) - recall.begin());
  // The lists may have become smaller since this was measured.
  const size_t scaled =
      (enough * ivf_.nlist - 1) / std::max<size_t>(ledger_.calibrated_nlist, 1) + 1;
  ivf_.nprobe = ledger_.own_nprobe = std::min(std::max(enough, scaled), ivf_.nlist);
}

void Engine::set_nprobe(size_t nprobe) {
  ivf_.nprobe = nprobe;
  ledger_.own_nprobe = 1;
}

void Engine::raise_own_nprobe(size_t nprobe) {
  if (ivf_.nprobe == ledger_.own_nprobe && ivf_.nprobe < nprobe && nprobe <= ivf_.nlist)
    ivf_.nprobe = ledger_.own_nprobe = nprobe;
}

ProbeOptions Engine::options() {
  refresh();
  return steering_->caps.options();
}

void Engine::set_options(const ProbeOptions& options) {
  if (!options.geometry)
    fail("the geometry is null: the built-in ones are cell, bisector, quake and spherical");
  constexpr float kMostDimension = 1e6;
  if (!(options.fixed_dimension >= 0 && options.fixed_dimension <= kMostDimension)) {
    fail("fixed dimension %g is outside the valid range 0 to %g", options.fixed_dimension,
         kMostDimension);
  }
  const ThreadLimit limit(settings_.max_threads);
  refresh();
  auto wanted = std::make_unique<Steering>(probe::Caps(options, ivf_.d), steering_->gauges);
  if (store_) {
    install(make_steering(*wanted, {}));
  } else {
    steering_ = std::move(wanted);
  }
}

void Engine::calibrate(idx_t n, const float* queries) {
  constexpr idx_t kLeastQueries = 50;
  check_vectors(n, queries, ivf_.d, "calibrate on");
  if (n < kLeastQueries)
    fail("calibrating needs at least %d queries, and got %d; 1000 are better", kLeastQueries, n);
  const ThreadLimit limit(settings_.max_threads);
  refresh();
  std::unique_ptr<Steering> steering = make_steering({queries, static_cast<size_t>(n * ivf_.d)});
  ledger_.epoch = 0;
  install(std::move(steering));
}

void Engine::rehearse(size_t queries, SearchObserver& observer) {
  if (!steering_->calibrated()) return;
  const std::vector<Position> positions = store().sample(queries);
  const probe::Goal goal{std::min(target_at(kUsualK), 0.999F)};
  const size_t k = monitor_.last_k() > 0 ? monitor_.last_k() : kUsualK;
  std::vector<float> buffer(ivf_.d);
  searchers_->lend([&](Searcher& searcher) {
    for (const Position position : positions) {
      const ListView view = store_->open(position.list);
      const Request request{.wanted = {k},
                            .goal = aim_for(k, goal),
                            .scan = {.left_out = position},
                            .observer = &observer};
      searcher.search(*steering_,
                      best_vector(*store_, originals_.get(), view, position.offset, buffer.data()),
                      request, false);
    }
  });
}

void Engine::resync() {
  rebuild();
  stamp_ = 0;
  ledger_.changes += ledger_.calibrated_size;
  refresh();
}

}  // namespace faiss_aps
