#include "maintenance/scheduler.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <tuple>

#include "faiss_ext/index/searching.h"
#include "faiss_ext/runtime/parallel.h"
#include "maintenance/profile.h"

namespace faiss_aps::maintenance {
namespace {

using Kind = MaintenanceAction::Kind;

// A list that failed a verification is tried again when its size or its readers have changed by
// these factors, or all of its vectors have been replaced.
constexpr double kChanged = 1.25;
constexpr double kMoreRead = 4;
// A centroid is checked when this share of its list has come or gone.
constexpr double kDrifted = 0.25;
// It is moved if it is this share of the squared radius off. Small moves are many and gain little,
// so writes leave them.
constexpr double kQuickDrift = 0.012;
constexpr double kThoroughDrift = 0.002;

// Earlier splits may not rule out later ones, or nothing would ever measure alpha again.
constexpr double kMaxAlpha = 0.85;
constexpr double kMinAlpha = 0.6;
// Handling a list at all costs about as much as moving this many vectors.
constexpr size_t kPerAction = 64;

// Stands for the turnover of a new list until apply() has filled it.
constexpr size_t kUnborn = std::numeric_limits<size_t>::max();

bool differs(double a, double b, double factor) { return a > factor * b || b > factor * a; }

void verify(const Situation& now, Proposal& proposal) {
  switch (proposal.action.kind) {
    case Kind::split:
      verify_split(now, proposal);
      break;
    case Kind::merge:
      verify_merge(now, proposal);
      break;
    default:
      verify_refinement(now, proposal);
  }
}

// A merge needs its receivers to stay. It waits for a later round if one of them does not.
void settle_conflicts(std::vector<Proposal>& proposals, size_t lists) {
  std::vector<bool> leaving(lists);
  std::vector<bool> receiving(lists);
  for (const Proposal& proposal : proposals)
    leaving[proposal.action.list] =
        proposal.action.committed && proposal.action.kind != Kind::merge;
  std::erase_if(proposals, [&](const Proposal& proposal) {
    if (!proposal.action.committed || proposal.action.kind != Kind::merge) return false;
    if (lists == 1 || receiving[proposal.action.list] ||
        std::ranges::any_of(proposal.receiver_lists, [&](size_t list) { return leaving[list]; }))
      return true;
    --lists;
    leaving[proposal.action.list] = true;
    for (const size_t list : proposal.receiver_lists) receiving[list] = true;
    return false;
  });
}

void count(const MaintenanceAction& action, MaintenanceReport& report) {
  // Most checks for drift find none, and are no news.
  if (!action.committed && action.kind == Kind::refine) return;
  report.actions.push_back(action);
  if (!action.committed) {
    ++report.discarded;
    return;
  }
  const std::array counters{&report.splits, &report.merges, &report.refinements,
                            &report.compactions};
  ++*counters[static_cast<size_t>(action.kind)];
  report.predicted_gain -= action.delta;
}

}  // namespace

void Scheduler::install(ModelPtr model) {
  if (!model) return;
  const ExclusiveLock alone(lock_);
  core_.install(std::move(model));
}

LatencyTable Scheduler::current_latency() {
  const size_t size = core_.storage.store().shapes().vectors();
  // A larger index falls out of the caches.
  constexpr double kGrowth = 4;
  if (!state.options.latency &&
      (!state.profiled || state.hardware != hardware_name() ||
       differs(static_cast<double>(size), static_cast<double>(state.profiled_size), kGrowth))) {
    state.profiled = profile(core_.storage.store());
    state.hardware = hardware_name();
    state.profiled_size = size;
  }
  return latency().value_or(LatencyTable());
}

// Once the index has outgrown the stand-ins, a round renews as many as take about its own time.
void Scheduler::rehearse(size_t budget) {
  constexpr double kStale = 1.3;
  constexpr size_t kPerSearch = 32;    // vectors that are handled in the time of one search
  constexpr size_t kMinSearches = 64;  // Fewer say too little of how many lists a query reads.
  const ListStore& store = core_.storage.store();
  const size_t lists = store.centroids().size();
  const size_t size = store.shapes().vectors();
  if (rehearsed_.queries == 0 ||
      differs(static_cast<double>(lists), static_cast<double>(rehearsed_lists_), kStale) ||
      differs(static_cast<double>(size), static_cast<double>(rehearsed_size_), kStale)) {
    rehearsed_.queries = 0;
    rehearsed_lists_ = lists;
    rehearsed_size_ = size;
    renewed_ = 0;
  }
  const size_t wanted = std::min(History::kSample, size);
  if (renewed_ >= wanted) return;
  const size_t count = std::min(wanted - renewed_, std::max(kMinSearches, budget / kPerSearch));
  // A write can have several rounds, and pays for only one part.
  const size_t changes = core_.recall.staleness.changes;
  if (std::exchange(rehearsed_changes_, changes) == changes && renewed_ > 0 &&
      renewed_ + count < wanted)
    return;
  const std::vector<Position> queries = store.sample(renewed_ + count);
  History stand_in(core_.storage);
  searching::rehearse(core_, std::span(queries).last(count), stand_in);
  Snapshot fresh = stand_in.snapshot();
  std::vector<PastQuery>& sample = rehearsed_.sample;
  sample.erase(sample.begin(),
               sample.end() -
                   std::min<ptrdiff_t>(std::ssize(sample), static_cast<ptrdiff_t>(wanted - count)));
  std::ranges::move(fresh.sample, std::back_inserter(sample));
  renewed_ += count;
  rehearsed_.queries += fresh.queries;
  rehearsed_.lists_per_query = rehearsed_.queries == 0
                                   ? 0
                                   : std::lerp(rehearsed_.lists_per_query, fresh.lists_per_query,
                                               fresh.queries / rehearsed_.queries);
}

Snapshot Scheduler::recent_queries(size_t budget) {
  Snapshot seen = history_.snapshot();
  if (seen.sample.size() == History::kSample) return seen;
  rehearse(budget);
  seen.lists_per_query = rehearsed_.lists_per_query;
  for (size_t i = seen.sample.size(); i < rehearsed_.sample.size(); ++i)
    seen.sample.push_back(rehearsed_.sample[i]);
  return seen;
}

// The counts, smoothed by the assumption that queries follow the data. That also keeps lists in
// order which no query reads today.
std::vector<double> Scheduler::access_shares(const Snapshot& seen) const {
  const ListShapes& shapes = core_.storage.store().shapes();
  const auto lists = static_cast<double>(std::max<size_t>(1, shapes.occupied()));
  const double read = std::max(seen.lists_per_query, 1.0);
  const double prior_queries = seen.queries / 10 + 3 * lists / read;
  std::vector<double> access(seen.counts.size());
  for (size_t list = 0; list < access.size(); ++list) {
    // A list is read for the queries that fall in it and, whatever its size, for its neighbours'.
    const double share =
        static_cast<double>(shapes.size(list)) / static_cast<double>(shapes.vectors());
    const double prior =
        shapes.size(list) == 0 ? 0 : std::min(1.0, share + (read - 1) * std::sqrt(share / lists));
    access[list] =
        std::min(1.0, (seen.counts[list] + prior_queries * prior) / (seen.queries + prior_queries));
  }
  return access;
}

bool Scheduler::propose(const Situation& now, size_t list, Proposal& out) {
  const Note& note = this->note(list);
  const Load load = now.load(list);
  const size_t turnover = now.store().shapes().turnover(list);
  const bool worth_trying = !note.tried || differs(load.size, note.tried->size, kChanged) ||
                            differs(load.access, note.tried->access, kMoreRead) ||
                            static_cast<double>(turnover - note.tried_turnover) > 2 * load.size;
  const MaintenanceAction blank{
      .list = list, .size = static_cast<size_t>(load.size), .access = load.access};
  out = {blank};
  if (worth_trying && propose_split(now, list, out)) return true;
  out = {blank};
  if ((load.size == 0 || (worth_trying && turnover >= note.may_merge_after)) &&
      propose_merge(now, list, out))
    return true;
  out = {blank};
  constexpr size_t kSpareBytes = 4096;
  const size_t used = out.action.size * (now.store().ivf().code_size + sizeof(idx_t));
  const bool wasteful = now.store().capacity(list) > 2 * used + used / 2 + kSpareBytes;
  const bool drifted = now.by_cost() && load.size > 0 &&
                       (note.drift > now.min_drift ||
                        static_cast<double>(turnover - note.turnover) > kDrifted * load.size);
  out.action.kind = drifted ? Kind::refine : Kind::compact;
  return drifted || wasteful;
}

std::vector<Proposal> Scheduler::choose(const Situation& now, size_t budget) {
  std::vector<Proposal> proposals;
  for (size_t list = 0; list < now.access.size(); ++list) {
    if (Proposal proposal; propose(now, list, proposal)) proposals.push_back(std::move(proposal));
  }
  std::ranges::stable_sort(proposals, {},
                           [](const Proposal& p) { return std::tuple(!p.forced, p.action.delta); });
  has_work_ = !proposals.empty();
  // Strictly in order: a large action waits for its budget, and smaller ones do not spend it first.
  size_t taken = 0;
  for (size_t cost = 0; taken < proposals.size(); ++taken) {
    cost += kPerAction + proposals[taken].action.size;
    if (cost > budget) break;
  }
  wanted_budget_ = has_work_ ? kPerAction + proposals[0].action.size : 0;
  proposals.resize(taken);
  return proposals;
}

void Scheduler::note_results(const Situation& now, std::span<const Proposal> proposals) {
  constexpr double kMaxReaders = 2000;  // Older splits fade.
  for (const Proposal& proposal : proposals) {
    const MaintenanceAction& action = proposal.action;
    Note& note = this->note(action.list);
    const size_t turnover = now.store().shapes().turnover(action.list);
    if (action.kind == Kind::refine) {
      note.turnover = turnover;
      note.drift = action.committed ? 0 : proposal.drift;
    } else if (!action.committed) {
      note.tried = now.load(action.list);
      note.tried_turnover = turnover;
    }
    // Each split counts for at most a few readers, so that one busy list cannot speak for all.
    const double weight = std::min(proposal.readers, 20.0);
    state.alpha =
        std::lerp(state.alpha, proposal.measured_alpha, weight / (weight + state.alpha_readers));
    state.alpha_readers = std::min(kMaxReaders, state.alpha_readers + weight);
  }
}

size_t Scheduler::commit(const Situation& now, std::span<const Proposal> proposals) {
  const Reshape change = reassign(core_, proposals);
  if (change.dropped.empty()) return 0;
  std::vector<History::AccessTransfer> transfers;
  std::vector<Note> born;
  for (const Proposal& proposal : proposals) {
    const MaintenanceAction& action = proposal.action;
    if (!action.committed) continue;
    const double share = action.ways > 1 ? std::pow(action.alpha, std::log2(action.ways)) : 1;
    const bool is_young =
        now.store().shapes().turnover(action.list) < note(action.list).may_merge_after;
    for (size_t i = 0; i < action.ways; ++i) {
      transfers.push_back({action.list, now.access.size() + born.size(), share});
      // The centroids of a split come from a sample, so they get one check at once.
      born.push_back(
          {.may_merge_after = action.ways > 1 || is_young ? 2 * action.size / action.ways : 0,
           .turnover = action.ways > 1 ? 0 : kUnborn});
    }
    for (size_t i = 0; i < proposal.receivers.size(); ++i) {
      transfers.push_back({action.list, proposal.receiver_lists[i],
                           proposal.receivers[i].gained.access / action.access});
    }
  }
  apply(change, born, transfers);
  return change.from.size();
}

void Scheduler::apply(const Reshape& change, std::span<const Note> born,
                      std::span<const History::AccessTransfer> transfers) {
  std::vector<Note> notes = std::exchange(notes_, {});  // They would be wrong after a failure.
  const size_t first_new = core_.ivf.nlist;
  std::vector<ListId> ids;
  {
    const ExclusiveLock alone(lock_);
    const absl::Cleanup publish = [this] { core_.prepare(); };
    ids = writing::reshape(core_, change);
    history_.follow(ids, first_new, transfers);
  }
  notes.resize(core_.storage.ids.limit());
  for (size_t i = 0; i < born.size(); ++i) {
    const ListId id = ids[first_new + i];
    notes[id] = born[i];
    // A new list's first filling is no change. What it wins or loses later is, so refinement
    // spreads as k-means does, and ends as that does.
    if (born[i].turnover == kUnborn)
      notes[id].turnover = core_.storage.store().shapes().turnover(core_.storage.ids.number(id));
  }
  notes_ = std::move(notes);
}

void Scheduler::make_room(size_t n, const float* x) {
  if (state.options.policy != MaintenancePolicy::cost_model || !state.options.on_writes) return;
  const std::vector<float> seeds = seed_centroids(core_.storage.store(), n, x);
  if (seeds.empty()) return;
  const Reshape change = reassign(core_, {}, seeds);
  const size_t count = change.parents.size();
  apply(change, std::vector<Note>(count, {.may_merge_after = 2 * n / count}), {});
}

size_t Scheduler::round(size_t budget, Effort effort, MaintenanceReport& report) {
  const ListStore& store = core_.storage.store();
  has_work_ = false;
  if (state.options.policy == MaintenancePolicy::none || store.shapes().vectors() == 0) return 0;
  notes_.resize(store.ids().limit());
  // Until then it is unknown how many lists a query reads, and all would look too small.
  if (core_.recalibration.is_urgent()) install(core_.recalibration.advance(0));
  const LatencyTable latency = current_latency();
  const Snapshot seen = recent_queries(budget);
  Situation now{core_,
                state.options,
                latency,
                QueryReplay(seen.sample, core_.recall.model().caps.geometry(), latency),
                access_shares(seen),
                state.options.alpha.value_or(std::clamp(state.alpha, kMinAlpha, kMaxAlpha)),
                state.usual_size,
                effort == Effort::quick ? kQuickDrift : kThoroughDrift};
  constexpr double kMinUsual = 100;
  if (state.usual_size == 0) now.usual_size = std::max(kMinUsual, now.mean_size());
  report.queries_seen = static_cast<size_t>(seen.queries);

  std::vector<Proposal> proposals = choose(now, budget);
  parallel_for(proposals.size(), [&](size_t i) { verify(now, proposals[i]); });
  size_t work = 0;
  for (const Proposal& proposal : proposals)
    work += kPerAction + (proposal.action.committed ? proposal.action.size : 0);
  settle_conflicts(proposals, now.access.size());
  if (effort != Effort::dry_run) {
    state.usual_size = now.usual_size;
    note_results(now, proposals);
    report.vectors_moved += commit(now, proposals);
  }
  for (const Proposal& proposal : proposals) count(proposal.action, report);
  return work;
}

}  // namespace faiss_aps::maintenance
