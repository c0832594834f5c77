#include "faiss_ext/recall/recall.h"

#include <algorithm>

namespace faiss_aps {

Recall::Recall(const Storage& storage, Prober& prober) : storage_(storage), prober_(prober) {
  restore(std::make_shared<RecallModel>(probe::Caps({}, storage.ivf.d)));
}

void Recall::restore(ModelPtr model, const probe::Controller::Learned& learned) {
  controller_ = std::make_unique<probe::Controller>(std::move(model), learned);
}

void Recall::note_write(size_t changes, size_t moves) {
  // A vector that only moves to a better list matters less.
  constexpr double kMovesPerChange = 4;
  staleness.changes += changes;
  const double share =
      (static_cast<double>(changes) + static_cast<double>(moves) / kMovesPerChange) /
      static_cast<double>(std::max<faiss::idx_t>(storage_.ivf.ntotal, 1));
  controller_->note_change(share);
  if (ways_) ways_->walks().note_change(share);
}

void Recall::restore(std::optional<probe::Ways::State> state) {
  ways_ = state ? std::make_unique<probe::Ways>(model().caps, std::move(*state)) : nullptr;
}

// A depth means the same under any calibration, so the audits still hold. The costs have changed.
void Recall::install(probe::WalkModel model) {
  // A stored vector that is left out leaves a hole in the graph, so its walk errs on the safe side.
  // This makes such a calibration count as 40 audits.
  constexpr double kHoleStaleness = 0.15;
  probe::Controller::Learned learned{model.calibration.from_queries ? 0 : kHoleStaleness};
  if (ways_ && !model.calibration.from_queries) learned.streams = ways_->walks().learned().streams;
  restore(probe::Ways::State{std::move(model), std::move(learned)});
}

void Recall::install(ModelPtr model) {
  const RecallModel& old = controller_->model();
  probe::Controller::Learned learned = controller_->learned();
  const bool follows = old.calibrated() && model->calibrated() && !model->calibration.from_queries;
  if (follows && !old.calibration.from_queries) {
    learned.staleness = 0;
  } else if (follows && learned.staleness < probe::kTurnover) {
    // Stored vectors cannot stand in for the user's queries, so only the rest is renewed.
    auto mixed = std::make_shared<RecallModel>(*model);
    mixed->calibration = old.calibration;
    mixed->measured.error_scale = old.measured.error_scale;
    if (storage_.ivf.nlist == staleness.calibrated_nlist)
      mixed->measured.fixed_recall = old.measured.fixed_recall;
    model = std::move(mixed);
  } else {
    learned = {};  // A model that is fitted to other queries gives thresholds another meaning.
  }
  restore(std::move(model), learned);
  staleness = {.calibrated_size = storage_.store().shapes().vectors(),
               .calibrated_nlist = storage_.ivf.nlist};
}

}  // namespace faiss_aps
