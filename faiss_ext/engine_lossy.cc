// What lossy codes add: a ceiling on recall, and originals to get past it.
#include <utility>

#include "faiss_ext/engine.h"
#include "faiss_ext/error.h"
#include "faiss_ext/probe/parallel.h"
#include "faiss_ext/recall/ceiling.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {

float Engine::ceiling_at(size_t k) const {
  const probe::CodeLoss& loss = steering_->gauges.code_loss;
  return loss.ladder.empty() ? 1 : static_cast<float>(loss.ceiling(k).mean);
}

float Engine::target_at(size_t k) const {
  const bool automatic = codec_->lossy() && settings_.recall_target == kAutomaticTarget;
  if (!automatic) return settings_.recall_target;
  constexpr float kLeastTarget = 1e-3F;  // Codes can be so poor that no neighbour is found.
  return std::max(kDefaultRecallTarget * ceiling_at(k), kLeastTarget);
}

probe::Goal Engine::aim_for(size_t k, probe::Goal goal) const {
  const probe::CodeLoss& loss = steering_->gauges.code_loss;
  return loss.ladder.empty() ? goal : probe::Goal{loss.aim_for(k, goal)};
}

void Engine::check_reachable(size_t k, probe::Goal goal) const {
  const probe::CodeLoss& loss = steering_->gauges.code_loss;
  if (loss.ladder.empty()) return;
  const char* remedy =
      originals_ ? "Lower it, or keep the originals in full precision (Rerank)"
                 : "Lower it, use longer codes, or re-rank: add \"Rerank\" to the factory string";
  if (goal.target > ceiling_at(k)) {
    fail(
        "recall target %g is above the ceiling of this index's codes, %.3f at k = %d, which no "
        "number of lists can pass. %s",
        goal.target, ceiling_at(k), k, remedy);
  }
  if (goal.confidence > loss.share_reaching(k, goal.target)) {
    fail(
        "confidence %g is above the ceiling of this index's codes: they let %.3f of queries reach "
        "recall %g at k = %d. %s",
        goal.confidence, loss.share_reaching(k, goal.target), goal.target, k, remedy);
  }
}

void Engine::check_target(float target) {
  check_goal({target});
  refresh();
  check_reachable(kUsualK, {target});
}

void Engine::set_target(float target) {
  settings_.recall_target = target;
  ledger_.reached_target = steering_->gauges.code_loss.ladder.empty() ? 0 : target;
  publish_nprobe();
}

float Engine::target() {
  refresh();
  return target_at(kUsualK);
}

// A ceiling can move by as much as the share of vectors that change, so a report cannot wait for
// the next calibration.
probe::CodeLoss Engine::current_loss() {
  constexpr size_t kStaleOneIn = 200;
  const std::scoped_lock lock(refresh_mutex_);
  Steering& now = *steering_;
  if (!now.gauges.code_loss.ladder.empty() && store_ &&
      ledger_.changes > now.later_changes + store_->shapes().vectors() / kStaleOneIn) {
    const probe::ThreadLimit limit(settings_.max_threads);
    now.later_loss = standing_ ? measure_code_loss(standing_->caught_up(), coded(), Aims::ceiling)
                               : probe::CodeLoss();
    now.later_changes = ledger_.changes;
  }
  return now.later_changes > 0 ? now.later_loss : now.gauges.code_loss;
}

void Engine::report_ceiling(Statistics& out) {
  const probe::CodeLoss current = current_loss();
  if (current.ladder.empty()) {
    const bool measured = !codec_->lossy() || (originals_ && originals_->lossless());
    if (!measured)
      out.reference = originals_ ? "the re-rank store" : "the codes, not the original vectors";
    return;
  }
  out.reference = "original vectors, for queries like the stored vectors";
  const size_t k = monitor_.last_k() > 0 ? monitor_.last_k() : kUsualK;
  const probe::Estimate ceiling = current.ceiling(k);
  const auto most = static_cast<float>(ceiling.mean);
  // Searches and audits see only the codes' own best answers. Restate them against the originals.
  const float moved = ceiling_at(k) > 0 ? most / ceiling_at(k) : 1;
  for (float* recall : {&out.audited.mean, &out.audited.low, &out.audited.high, &out.audited.p10,
                        &out.audited.p50}) {
    *recall = moved * steering_->gauges.code_loss.recall_at(k, *recall);
  }
  out.estimated_recall = std::min(moved * out.estimated_recall, 1.0F);
  out.recall_target = target_at(k);
  out.ceiling = {
      .k = k,
      .recall = most,
      .error = static_cast<float>(ceiling.error),
      .below_target = most < out.recall_target,
      .lost_to_codes = 1 - most,
      .lost_to_lists = out.queries > 0 ? std::max(0.0F, most - out.estimated_recall) : 0};
}

void Engine::set_originals(std::unique_ptr<Originals> originals) {
  if (!codec_->lossy())
    fail("this index stores the original vectors already, so it has nothing to re-rank");
  if (!originals->from_host() && ivf_.ntotal > 0) {
    fail(
        "cannot start to keep originals: the index already holds %d vectors. Reset it and add them "
        "again, or let the host supply them with supply_originals()",
        ivf_.ntotal);
  }
  // A calibration with the host's vectors holds for any callback that gives the same ones.
  const bool same_kind = originals_ && originals_->from_host() && originals->from_host();
  originals_ = std::move(originals);
  if (originals_->lossless()) standing_.reset();
  if (!same_kind) steering_ = std::make_unique<Steering>(steering_->caps);
  if (store_) searchers_.emplace(*store_, originals_.get());
  stamp_ = 0;
  prepare();
}

void Engine::map_originals(const std::string& folder) {
  if (!originals_ || originals_->from_host())
    fail("the index keeps no originals to map: build it with \"Rerank\"");
  originals_->move_to_folder(folder);
}

// Standing queries are needed while anything that a search compares is lossy.
StandingQueries* Engine::standing() {
  if (!standing_ && codec_->lossy() && !(originals_ && originals_->lossless())) {
    standing_.emplace(ivf_.d, ivf_.metric_type == faiss::METRIC_INNER_PRODUCT,
                      StandingQueries::State());
  }
  return standing_ ? &*standing_ : nullptr;
}

StandingQueries::Draw Engine::draw_standing(size_t n, const float* x, const idx_t* ids) {
  return standing() != nullptr ? standing_->draw(n, x, ids, coded()) : StandingQueries::Draw();
}

// Empty unless both indexes have standing queries.
std::optional<StandingQueries> Engine::merge_standing(faiss::IndexIVF& other, idx_t add_id) {
  const auto* source = dynamic_cast<Adaptive*>(&other);
  if (source == nullptr || !source->engine().standing_ || standing() == nullptr) return {};
  Engine& theirs = source->engine();
  if (theirs.stamp() != theirs.stamp_) theirs.catch_up();
  return standing_->merged(coded(), *theirs.standing_, theirs.coded(), add_id);
}

void Engine::restore_standing(StandingQueries::State state) {
  if (standing() == nullptr) return;
  const std::vector<float> early = std::exchange(state.early, {});
  const std::vector<idx_t> ids = std::exchange(state.early_ids, {});
  if (early.size() != ids.size() * ivf_.d) fail("the saved first vectors are damaged");
  standing_.emplace(ivf_.d, ivf_.metric_type == faiss::METRIC_INNER_PRODUCT, std::move(state));
  if (ids.empty()) return;
  check_vectors(static_cast<idx_t>(ids.size()), early.data(), ivf_.d, "load");
  note_added(ids.size(), early.data(), ids.data(),
             draw_standing(ids.size(), early.data(), ids.data()));
}

}  // namespace faiss_aps
