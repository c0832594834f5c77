#include <algorithm>
#include <utility>

#include "faiss_ext/calibrator.h"
#include "faiss_ext/engine.h"
#include "faiss_ext/error.h"
#include "faiss_ext/probe/parallel.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {

bool Engine::calibration_is_due() const {
  if (!store_ || (originals_ && !originals_->available())) return false;
  const bool wanted = store_->shapes().vectors() >= kLeastToCalibrate;
  // The model follows the lists' shapes, so it lasts through much change. A ceiling moves sooner.
  const size_t one_in = steering_->gauges.code_loss.ladder.empty() ? 2 : 4;
  return one_in * ledger_.changes > ledger_.calibrated_size || wanted != steering_->calibrated();
}

std::unique_ptr<Steering> Engine::make_steering(const Steering& before,
                                                std::span<const float> queries) {
  return Calibrator(store(), *searchers_, originals_.get(), standing_ ? &*standing_ : nullptr)
      .run(before, queries);
}

void Engine::install(std::unique_ptr<Steering> steering) {
  steering_ = std::move(steering);
  ledger_.calibrated_size = store().shapes().vectors();
  ledger_.changes = 0;
  if (!steering_->gauges.code_loss.ladder.empty() &&
      settings_.recall_target <= ceiling_at(kUsualK)) {
    ledger_.reached_target = settings_.recall_target;
  }
  publish_nprobe();
}

void Engine::calibrate_if_due() {
  if (calibration_is_due()) install(make_steering(*steering_));
}

// Paths that go round our search read `nprobe`. Unless the user has set it, we keep it right.
void Engine::publish_nprobe() {
  if (!settings_.adaptive || ivf_.ntotal == 0 ||
      (ivf_.nprobe != ledger_.own_nprobe && ivf_.nprobe != 1))
    return;
  const std::vector<float>& recall = steering_->gauges.fixed_recall;
  const float aim = aim_for(kUsualK, {target_at(kUsualK)}).target;
  const size_t enough = std::ranges::lower_bound(recall, aim) - recall.begin();
  ivf_.nprobe = ledger_.own_nprobe = aim == 1 || enough == recall.size() ? ivf_.nlist : enough + 1;
}

void Engine::set_options(const ProbeOptions& options) {
  if (!options.geometry)
    fail("the geometry is null: the built-in ones are cell, bisector, quake and spherical");
  constexpr float kMostDimension = 1e6;
  if (!(options.fixed_dimension >= 0 && options.fixed_dimension <= kMostDimension)) {
    fail("fixed dimension %g is outside the valid range 0 to %g", options.fixed_dimension,
         kMostDimension);
  }
  const probe::ThreadLimit limit(settings_.max_threads);
  refresh();
  auto wanted = std::make_unique<Steering>(probe::Caps(options, ivf_.d), steering_->gauges);
  if (store_) {
    install(make_steering(*wanted));
  } else {
    steering_ = std::move(wanted);
  }
}

void Engine::calibrate(idx_t n, const float* queries) {
  constexpr idx_t kLeastQueries = 50;
  check_vectors(n, queries, ivf_.d, "calibrate on");
  if (n < kLeastQueries)
    fail("calibrating needs at least %d queries, and got %d; 1000 are better", kLeastQueries, n);
  const probe::ThreadLimit limit(settings_.max_threads);
  refresh();
  install(make_steering(*steering_, {queries, static_cast<size_t>(n * ivf_.d)}));
}

void Engine::resync() {
  rebuild();
  stamp_ = 0;
  ledger_.changes += ledger_.calibrated_size;
  refresh();
}

}  // namespace faiss_aps
