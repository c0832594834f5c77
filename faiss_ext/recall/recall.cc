#include "faiss_ext/recall/recall.h"

#include <algorithm>

namespace faiss_aps {

Recall::Recall(const Storage& storage, Prober& prober, const Adaptive& settings)
    : storage_(storage), prober_(prober), settings_(settings) {
  restore(std::make_shared<RecallModel>(probe::Caps({}, storage.ivf.d)));
}

void Recall::restore(ModelPtr model, const probe::Tuner::State& learned) {
  tuner_ = std::make_unique<probe::Tuner>(std::move(model), learned);
  tuner_->set_epoch(staleness.epoch);
}

// Whether queries are coming while the index changes. Their audits then follow each change.
bool Recall::is_audited() const {
  return staleness.epoch > 0 && settings_.learning && tuner_->has_seen_queries();
}

void Recall::note_write(size_t changes, size_t moves) {
  // An epoch is a change of 4%. A vector that only moves to a better list matters less.
  constexpr size_t kEpochsPerTurnover = 25;
  constexpr size_t kMovesPerChange = 4;
  staleness.changes += changes;
  staleness.epoch_changes += changes + (moves + kMovesPerChange - 1) / kMovesPerChange;
  const size_t per_epoch = 1 + storage_.ivf.ntotal / kEpochsPerTurnover;
  staleness.epoch += staleness.epoch_changes / per_epoch;
  staleness.epoch_changes %= per_epoch;
  tuner_->set_epoch(staleness.epoch);
}

void Recall::install(ModelPtr model) {
  // Queries that came while the index changed may well follow its newest part, as the sample does
  // not.
  const size_t epoch = is_audited() ? 1 : 0;
  restore(std::move(model));
  staleness = {.calibrated_size = storage_.store().shapes().vectors(),
               .calibrated_nlist = storage_.ivf.nlist,
               .epoch = epoch};
  tuner_->set_epoch(epoch);
}

}  // namespace faiss_aps
