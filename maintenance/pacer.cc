#include "maintenance/pacer.h"

#include "faiss_aps/cancel.h"
#include "faiss_ext/format_text.h"

namespace faiss_aps::maintenance {
namespace {

// Each vector written lets maintenance handle this many. That is enough to keep up with any drift.
constexpr size_t kCreditPerWrite = 6;
// One commit handles about this many vectors, so that searches wait only briefly.
constexpr size_t kRoundBudget = 16384;
// Looking for work reads every list's size and count, so it waits for as much credit.
constexpr size_t kMinCredit = 256;
// Credit that was saved is spent slowly: one part of it for this many that are earned.
constexpr size_t kEarnedPerSaved = 2;
// Putting a centroid into a graph costs about as much as moving this many vectors.
constexpr size_t kGraphCost = 100;

std::string summarise(const MaintenanceReport& report, bool dry_run) {
  const std::string basis = report.queries_seen > 0
                                ? format_text("judged on the last %d queries", report.queries_seen)
                                : "with no query history, so queries were taken to follow the data";
  const std::string rest = format_text("%d failed verification%s", report.discarded,
                                       report.finished ? "" : "; work is left");
  if (report.splits + report.merges + report.refinements + report.compactions == 0) {
    return format_text(
        "Nothing to do: no split or merge would pay, no list is oversized and none has drifted "
        "(%s; %s).",
        basis, rest);
  }
  return format_text(
      "%s %d, merged %d, refined %d and compacted %d lists, to save a predicted %.2g us per query "
      "(%s; %s).",
      dry_run ? "Would have split" : "Split", report.splits, report.merges, report.refinements,
      report.compactions, report.predicted_gain, basis, rest);
}

}  // namespace

Pacer::Pacer(Core& core, RwLock& lock, History& history)
    : scheduler(core, lock, history),
      graph(core.ivf.quantizer),
      core_(core),
      lock_(lock),
      history_(history) {
  totals_.lists_before = totals_.lists_after = core.ivf.nlist;
}

size_t Pacer::round_budget() const { return std::max(kRoundBudget, scheduler.wanted_budget()); }

void Pacer::rebuild_graph() {
  credit_ = 0;
  auto quantizer = graph.build(core_.storage);
  const ExclusiveLock alone(lock_);
  ListEditor(core_.storage).swap_quantizer(std::move(quantizer));
}

void Pacer::record(Pass& pass) {
  pass.report.seconds = pass.seconds();
  const size_t lists_before = totals_.lists_before;
  totals_ += pass.report;
  totals_.actions.clear();
  totals_.lists_before = lists_before;
  totals_.lists_after = core_.ivf.nlist;
  totals_.queries_seen = history_.queries();
  totals_.finished = !scheduler.has_work();
}

void Pacer::earn(size_t written) {
  const size_t earned = scheduler.state.options.on_writes ? kCreditPerWrite * written : 0;
  unseen_ += earned;
  // Credit that is not needed soon lapses.
  const size_t for_graph = graph.is_due(core_.storage) ? kGraphCost * core_.ivf.nlist : 0;
  credit_ = std::min(credit_, std::max({4 * kRoundBudget, round_budget(), for_graph})) + earned;
}

void Pacer::spend(size_t written) {
  Pass pass;
  if (const size_t enough = kMinCredit + 2 * core_.ivf.nlist; unseen_ >= enough) {
    // An action that is larger than that is still taken, alone, once it is paid for.
    size_t allowed =
        std::min(credit_, std::max(unseen_ + unseen_ / kEarnedPerSaved, scheduler.wanted_budget()));
    unseen_ = 0;
    do {
      const size_t spent =
          scheduler.round(std::min(allowed, round_budget()), Effort::quick, pass.report);
      allowed -= spent;
      credit_ -= spent;
    } while (scheduler.has_work() && allowed >= std::max(enough, scheduler.wanted_budget()));
  }
  if (graph_is_due() && credit_ >= kGraphCost * core_.ivf.nlist) rebuild_graph();
  scheduler.install(core_.recalibration.advance(static_cast<double>(written)));
  if (scheduler.state.options.on_writes)
    core_.linking.advance(static_cast<double>(written), &lock_);
  record(pass);
}

bool Pacer::run_in_background() {
  if (core_.recalibration.is_due()) {
    scheduler.install(core_.recalibration.advance_briefly());
    return true;
  }
  if (core_.linking.has_work()) {
    constexpr double kBriefly = 64;  // a few milliseconds, for which a writer may have to wait
    core_.linking.advance(kBriefly, &lock_);
    return true;
  }
  Pass pass;
  credit_ = round_budget();
  scheduler.round(credit_, Effort::thorough, pass.report);
  if (graph_is_due()) rebuild_graph();
  record(pass);
  return scheduler.has_work();
}

// Returns false, with the report complete, if no list is to be changed.
bool Pacer::begin(Pass& pass, const Core& holder) {
  MaintenanceReport& report = pass.report;
  report.lists_before = report.lists_after = holder.ivf.nlist;
  const bool is_small = &holder != &core_ || core_.ivf.ntotal == 0;
  if (!is_small && scheduler.state.options.policy != MaintenancePolicy::none) {
    core_.refresh();
    return true;
  }
  if (&holder == &core_) scheduler.install(core_.recalibration.advance(INFINITY));
  if (!pass.options.dry_run) core_.linking.advance(INFINITY, &lock_);
  report.finished = true;
  report.summary = is_small ? "Nothing to do: the index is so small that it is searched exactly."
                            : "Nothing to do: the policy is none.";
  return false;
}

bool Pacer::advance(Pass& pass, const Core& holder) {
  const auto [seconds, dry_run] = pass.options;
  MaintenanceReport& report = pass.report;
  if (!std::exchange(pass.begun, true) && !begin(pass, holder)) return false;
  const bool has_time = !seconds || pass.seconds() < *seconds;
  if (!report.finished && has_time) {
    CancelScope::check();
    dry_run ? scheduler.round(SIZE_MAX, Effort::dry_run, report)
            : scheduler.round(round_budget(), Effort::thorough, report);
    report.finished = !scheduler.has_work();
    if (!dry_run && report.finished && core_.recalibration.is_due()) {
      scheduler.install(core_.recalibration.advance(INFINITY));
      report.finished = false;  // A new calibration can change what the lists cost.
    }
    if (!dry_run) return true;
  }
  if (report.finished && !dry_run && core_.linking.has_work()) {
    // In slices, so that writers get their turn and a time limit is kept.
    constexpr double kSlice = 2048;
    report.finished = has_time;
    if (has_time) {
      core_.linking.advance(kSlice, &lock_);
      return true;
    }
  }
  if (report.finished && !dry_run && graph_is_due()) rebuild_graph();
  if (!dry_run) record(pass);
  report.lists_after = core_.ivf.nlist;
  report.summary = summarise(report, dry_run);
  return false;
}

void Pacer::note_failure(const std::exception& error) noexcept try {
  totals_.summary = std::string("The last failure: ") + error.what();
} catch (const std::bad_alloc&) {
  totals_.summary.clear();
}

}  // namespace faiss_aps::maintenance
