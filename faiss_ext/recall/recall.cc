#include "faiss_ext/recall/recall.h"

#include <algorithm>

#include "faiss_ext/recall/calibrator.h"

namespace faiss_aps {

Recall::Recall(const Storage& storage, Prober& prober, const Adaptive& settings)
    : storage_(storage), prober_(prober), settings_(settings) {
  restore(std::make_shared<RecallModel>(probe::Caps({}, storage.ivf.d)));
}

void Recall::restore(ModelPtr model, const probe::Controller::Learned& learned) {
  controller_ = std::make_unique<probe::Controller>(std::move(model), learned);
}

// Whether queries are coming. Their audits then follow each change.
bool Recall::is_audited() const { return settings_.learning && controller_->has_traffic(); }

void Recall::note_write(size_t changes, size_t moves) {
  // A vector that only moves to a better list matters less.
  constexpr double kMovesPerChange = 4;
  staleness.changes += changes;
  controller_->note_change(
      (static_cast<double>(changes) + static_cast<double>(moves) / kMovesPerChange) /
      static_cast<double>(std::max<faiss::idx_t>(storage_.ivf.ntotal, 1)));
}

bool Recall::calibration_is_due() const {
  if (!storage_.is_open() || (storage_.originals && !storage_.originals->available())) return false;
  const size_t vectors = storage_.store().shapes().vectors();
  if ((vectors >= kMinToCalibrate) != model().calibrated()) return true;
  // The model follows the lists' shapes, so it lasts through much change. A ceiling moves sooner.
  double lasts = is_audited() ? 2 : 0.5;
  if (!model().measured.code_loss.by_k.empty()) lasts = 0.25;
  const auto [fewer, more] = std::minmax(storage_.ivf.nlist, staleness.calibrated_nlist);
  const size_t size = std::min(staleness.calibrated_size, vectors);
  return static_cast<double>(staleness.changes) > lasts * static_cast<double>(size) ||
         static_cast<double>(more) > (1 + lasts) * static_cast<double>(fewer);
}

ModelPtr Recall::calibrate(const probe::Caps& caps, std::span<const float> queries,
                           const StandingQueries* standing) const {
  const auto current = standing != nullptr ? std::optional(standing->flushed()) : std::nullopt;
  return Calibrator(storage_.store(), prober_, current ? &*current : nullptr)
      .run(caps, queries, queries.empty() && !storage_.codec->lossy() && is_audited());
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
