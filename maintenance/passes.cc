// When maintenance runs: in slices that writes pay for, on a thread, or to the end when asked.
#include <faiss/IndexHNSW.h>

#include <algorithm>
#include <chrono>
#include <limits>

#include "faiss_aps/cancel.h"
#include "faiss_ext/error.h"
#include "faiss_ext/format_text.h"
#include "faiss_ext/runtime/parallel.h"
#include "maintenance/maintainer.h"

namespace faiss_aps {
namespace {

// Each vector written lets maintenance handle this many. That is enough to keep up with any drift.
constexpr size_t kCreditPerWrite = 6;
// One commit handles about this many vectors, so that searches wait only briefly.
constexpr size_t kRoundBudget = 16384;
// Looking for work reads every list's size and count, so it waits for as much credit.
constexpr size_t kMinCredit = 2048;
// Putting a centroid into a graph costs about as much as moving this many vectors.
constexpr size_t kGraphCost = 100;

using maintenance::Effort;
using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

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

// Lists are edited under a flat quantizer. The user's kind of graph is built anew once they rest.
bool Maintainer::lacks_graph() const {
  return graph_ && dynamic_cast<faiss::IndexHNSW*>(ivf_.quantizer) == nullptr &&
         !codes_keep_centroid(core_.storage);
}

void Maintainer::restore_graph() {
  auto graph = std::make_unique<faiss::IndexHNSWFlat>(ivf_.d, graph_->neighbours,
                                                      ivf_.quantizer->metric_type);
  graph->hnsw.efSearch = graph_->ef_search;
  graph->hnsw.efConstruction = graph_->ef_construction;
  graph->add(static_cast<idx_t>(ivf_.nlist),
             core_.storage.store().centroids().encoding_centroid(0));
  const ExclusiveLock alone(lock_);
  ListEditor(core_.storage).swap_quantizer(std::move(graph));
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

void Maintainer::record(MaintenanceReport& report, double seconds) {
  report.seconds = seconds;
  const size_t lists_before = totals_.lists_before;
  totals_ += report;
  totals_.actions.clear();
  totals_.lists_before = lists_before;
  totals_.lists_after = ivf_.nlist;
  totals_.queries_seen = history_.queries();
  totals_.finished = !scheduler_.has_work();
}

// After a write, does what `credit_` pays for. In the background, does one round whatever the
// credit, and returns whether work is left.
bool Maintainer::slice(bool in_background) {
  const auto start = Clock::now();
  MaintenanceReport report;
  const size_t least = kMinCredit + 2 * ivf_.nlist;
  size_t work = 0;
  if (in_background) {
    credit_ = std::max(kRoundBudget, scheduler_.wanted_budget());
    work = scheduler_.round(credit_, Effort::thorough, report);
  } else if (unseen_ >= least) {
    unseen_ = 0;
    do {
      work = scheduler_.round(std::min(credit_, std::max(kRoundBudget, scheduler_.wanted_budget())),
                              Effort::quick, report);
      credit_ -= work;
    } while (scheduler_.has_work() && credit_ >= std::max(least, scheduler_.wanted_budget()));
  }
  const bool more = in_background && scheduler_.has_work();
  if (!scheduler_.has_work() && lacks_graph() &&
      (in_background || credit_ >= kGraphCost * ivf_.nlist)) {
    credit_ = 0;
    restore_graph();
  }
  record(report, seconds_since(start));
  return more;
}

// The write is done, so a failure here must not make it look undone. The next pass tries again.
void Maintainer::after_write(size_t written) noexcept try {
  if (buffer_) {
    if (static_cast<size_t>(buffer_->ntotal) < least_to_train()) return;
    const ExclusiveLock alone(lock_);
    empty_buffer();
  }
  const size_t earned = scheduler_.state.options.on_writes ? kCreditPerWrite * written : 0;
  unseen_ += earned;
  // Unused credit must not build up into one long pause.
  credit_ = std::min(credit_, std::max({4 * kRoundBudget, scheduler_.wanted_budget(),
                                        lacks_graph() ? kGraphCost * ivf_.nlist : 0})) +
            earned;
  if (background_ && background_->running()) {
    background_->wake();
  } else {
    slice(false);
    scheduler_.install(core_.recalibration.advance(static_cast<double>(written)));
  }
} catch (const std::exception& error) {
  note_failure(error);
}

void Maintainer::note_failure(const std::exception& error) noexcept try {
  totals_.summary = std::string("The last failure: ") + error.what();
} catch (const std::bad_alloc&) {
  totals_.summary.clear();
}

MaintenanceReport Maintainer::maintain(const MaintainOptions& options) {
  if (options.seconds && !(*options.seconds >= 0))
    fail("the time budget is %g seconds, and must be 0 or more", *options.seconds);
  const ThreadLimit limit(settings_.max_threads);
  const auto start = Clock::now();
  const auto in_time = [&] { return !options.seconds || seconds_since(start) < *options.seconds; };
  MaintenanceReport report;
  std::optional<WriterLock> only_writer(lock_);
  report.lists_before = report.lists_after = active().ivf.nlist;
  if (buffer_ || ivf_.ntotal == 0 || scheduler_.state.options.policy == MaintenancePolicy::none) {
    if (!buffer_) scheduler_.install(core_.recalibration.advance(INFINITY));
    report.finished = true;
    report.summary = buffer_ || ivf_.ntotal == 0
                         ? "Nothing to do: the index is so small that it is searched exactly."
                         : "Nothing to do: the policy is none.";
    return report;
  }
  core_.refresh();
  while (!report.finished && in_time()) {
    CancelScope::check();
    const size_t budget = options.dry_run ? std::numeric_limits<size_t>::max()
                                          : std::max(kRoundBudget, scheduler_.wanted_budget());
    scheduler_.round(budget, options.dry_run ? Effort::dry_run : Effort::thorough, report);
    report.finished = !scheduler_.has_work();
    if (options.dry_run) break;
    if (report.finished && core_.recalibration.is_due()) {
      scheduler_.install(core_.recalibration.advance(INFINITY));
      report.finished = false;  // A new calibration can change what the lists cost.
    }
    only_writer.emplace(lock_);  // Writers get their turn between rounds.
  }
  if (!options.dry_run) {
    if (report.finished && lacks_graph()) restore_graph();
    record(report, seconds_since(start));
  }
  report.lists_after = ivf_.nlist;
  report.summary = summarise(report, options.dry_run);
  return report;
}

bool Maintainer::background_step() noexcept {
  const ThreadLimit alone(1);  // The other cores are for searches.
  const WriterLock only_writer(lock_);
  try {
    if (buffer_) return false;
    if (!core_.recalibration.is_due()) return slice(true);
    scheduler_.install(core_.recalibration.advance_briefly());
    return true;
  } catch (const std::exception& error) {
    note_failure(error);
    return false;
  }
}

void Maintainer::set_background(bool on) {
  auto swapped = on ? std::make_unique<Background>([this] { return background_step(); }) : nullptr;
  // The old thread may be waiting for the lock, so it is joined after the lock is let go.
  under_writer_lock([&] { background_.swap(swapped); });
}

}  // namespace faiss_aps
