#include "faiss_ext/recall/code_ceiling.h"

#include <cmath>
#include <utility>

#include "faiss_ext/error.h"
#include "faiss_ext/recall/measure_codes.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {

float CodeCeiling::target(size_t k) const {
  if (settings_.recall_target != kAutomaticTarget) return settings_.recall_target;
  constexpr float kMinTarget = 1e-3F;  // Codes can be so poor that no neighbour is found.
  return std::max(kDefaultRecallTarget * ceiling(k), kMinTarget);
}

void CodeCeiling::check(size_t k, probe::Goal goal, bool named) const {
  if (!is_measured()) return;
  // A target of the index's that has sunk under the ceiling is let be.
  if (!named && goal.confidence == 0) {
    if (goal.target != settings_.recall_target || goal.target == reached_target_) return;
    k = kUsualK;
  }
  const char* remedy =
      storage_.originals
          ? "Lower it, or keep the originals in full precision (Rerank)"
          : "Lower it, use longer codes, or re-rank: add \"Rerank\" to the factory string";
  if (goal.target > ceiling(k)) {
    fail(
        "recall target %g is above the ceiling of this index's codes, %.3f at k = %d, which no "
        "number of lists can pass. %s",
        goal.target, ceiling(k), k, remedy);
  }
  if (goal.confidence > loss().share_reaching(k, goal.target)) {
    fail(
        "confidence %g is above the ceiling of this index's codes: they let %.3f of queries reach "
        "recall %g at k = %d. %s",
        goal.confidence, loss().share_reaching(k, goal.target), goal.target, k, remedy);
  }
}

// While a calibration is overdue, the ceiling may have sunk by the share of vectors changed since.
// Of the changes during its measurement, a standing query has on average missed half.
probe::Goal CodeCeiling::aim(size_t k, probe::Goal goal) const {
  if (!is_measured()) return goal;
  const double changed =
      (static_cast<double>(recall_.staleness.changes) + static_cast<double>(loss().changes) / 2) /
      static_cast<double>(std::max<idx_t>(storage_.ivf.ntotal, 1));
  goal.target *= static_cast<float>(1 + std::max(0.0, changed - kCeilingLasts));
  return {loss().aim_for(k, goal)};
}

void CodeCeiling::review() {
  if (is_measured() && settings_.recall_target <= ceiling(kUsualK))
    reached_target_ = settings_.recall_target;
  if (storage_.is_lossless()) standing_.reset();
  later_changes_ = 0;
}

// A ceiling can move by as much as the share of vectors that change, so a report cannot wait for
// the next calibration.
probe::CodeLoss CodeCeiling::current_loss() {
  constexpr size_t kStaleOneIn = 200;
  const WriterLock lock(report_lock_);
  const size_t changes = recall_.staleness.changes + loss().changes;
  if (is_measured() && storage_.is_open() &&
      changes > later_changes_ + storage_.store().shapes().vectors() / kStaleOneIn) {
    const ThreadLimit limit(settings_.max_threads);
    CodeScores scores;
    double steps = INFINITY;
    if (standing_) scores.add(*standing_, recall_.coded(), Aims::ceiling, steps);
    later_loss_ = scores.loss();
    later_changes_ = changes;
  }
  return later_changes_ > 0 ? later_loss_ : loss();
}

void CodeCeiling::report(size_t k, Statistics& out) {
  if (standing_) out.bytes.calibration += standing_->bytes();
  const probe::CodeLoss current = current_loss();
  if (current.by_k.empty()) {
    if (storage_.is_lossless()) return;
    out.reference =
        storage_.originals ? "the re-rank store" : "the codes, not the original vectors";
    return;
  }
  out.reference = "original vectors, for queries like the stored vectors";
  const probe::SampleMean measured = current.ceiling(k);
  const auto most = static_cast<float>(measured.mean);
  // Searches and audits see only the codes' own best answers. Restate them against the originals.
  const float moved = ceiling(k) > 0 ? most / ceiling(k) : 1;
  for (float* recall : {&out.audited.mean, &out.audited.low, &out.audited.high, &out.audited.p10,
                        &out.audited.p50}) {
    *recall = moved * restate(k, *recall);
  }
  out.estimated_recall = std::min(moved * out.estimated_recall, 1.0F);
  out.recall_target = target(k);
  out.ceiling = {
      .k = k,
      .recall = most,
      .error = static_cast<float>(measured.error),
      .below_target = most < out.recall_target,
      .lost_to_codes = 1 - most,
      .lost_to_lists = out.queries > 0 ? std::max(0.0F, most - out.estimated_recall) : 0};
}

// Standing queries are needed while anything that a search compares is lossy. Returns whether so.
bool CodeCeiling::keep_standing(StandingQueries::State state) {
  const faiss::IndexIVF& ivf = storage_.ivf;
  if (!standing_ && !storage_.is_lossless())
    standing_.emplace(ivf.d, ivf.metric_type == faiss::METRIC_INNER_PRODUCT, std::move(state));
  return standing_.has_value();
}

// The write is done by now, and standing queries that fail to follow it are worth nothing.
template <class Follow>
void CodeCeiling::follow(Follow change) try {
  if (standing_) change();
} catch (const std::bad_alloc&) {
  standing_.reset();
}

void CodeCeiling::adding(size_t n, const float* x, const idx_t* ids) {
  merged_.reset();
  if (keep_standing()) drawn_ = standing_->draw(n, x, ids, recall_.coded());
}

bool CodeCeiling::merging(const Fidelity& other, idx_t add_id) {
  const auto& theirs = dynamic_cast<const CodeCeiling&>(other);
  if (!theirs.standing_ || !keep_standing()) return false;
  merged_ = standing_->merged(recall_.coded(), *theirs.standing_, theirs.recall_.coded(), add_id);
  return true;
}

void CodeCeiling::added(size_t n, const float* x, const idx_t* ids) {
  if (merged_) {
    standing_ = std::exchange(merged_, std::nullopt);
  } else {
    follow([&] { standing_->add(n, x, ids, std::exchange(drawn_, {})); });
  }
}

void CodeCeiling::removed(std::span<const idx_t> ids) {
  follow([&] { standing_->remove(ids); });
}

void CodeCeiling::renamed(const std::function<idx_t(idx_t)>& rename) {
  follow([&] { standing_->rename(rename); });
}

Fidelity::State CodeCeiling::state() const {
  return {reached_target_, standing_ ? standing_->saved() : StandingQueries::State()};
}

void CodeCeiling::restore(State&& state) {
  reached_target_ = state.reached_target;
  const std::vector<float> early = std::exchange(state.standing.early, {});
  const std::vector<idx_t> ids = std::exchange(state.standing.early_ids, {});
  if (early.size() != ids.size() * storage_.ivf.d) fail("the saved first vectors are damaged");
  if (!keep_standing(std::move(state.standing)) || ids.empty()) return;
  check_vectors(std::ssize(ids), early.data(), storage_.ivf.d, "load");
  adding(ids.size(), early.data(), ids.data());
  added(ids.size(), early.data(), ids.data());
}

}  // namespace faiss_aps
