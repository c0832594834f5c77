#include "faiss_ext/search/searcher.h"

#include "faiss_aps/cancel.h"
#include "faiss_ext/codec/reranking.h"
#include "faiss_ext/probe/dimension.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {

Searcher::Searcher(const ListStore& store)
    : store_(store),
      certain_epsilon_(store.originals() != nullptr ? probe::kInfinity
                                                    : store.codec().certain_epsilon()),
      scanner_(store, store.originals() != nullptr ? make_reranking_reader(store)
                                                   : store.codec().reader()) {}

const probe::Frontier& Searcher::run(const RecallModel& model, const float* query,
                                     const Request& request, probe::StopRule& rule) {
  if (request.reads_all(store_)) {
    scanner_.route().begin_unordered(request.share.first, request.share.second);
  } else {
    scanner_.route().begin(query, model.measured.longest, model.caps.geometry().needs_gaps());
  }
  scanner_.begin(query, request.scan, model.measured.error_scale);
  results_.reset(request.wanted);
  return loop_.run(scanner_, rule, {request.min_lists, request.scan.max_vectors}, results_);
}

// It only shows what audits cost, so it need not be exact.
double Searcher::work(const probe::Frontier& frontier) const {
  constexpr size_t kPerList = 100;
  constexpr size_t kPerDistance = 64;
  constexpr size_t kPerCentroid = 2;
  return static_cast<double>(scanner_.vectors_read() + kPerList * frontier.lists +
                             kPerDistance * scanner_.reranked() +
                             kPerCentroid * scanner_.setup().lists);
}

std::span<const Hit> Searcher::search(probe::Controller& controller, const float* query,
                                      Request request, bool detailed) {
  const RecallModel& model = controller.model();
  hits_.clear();
  account_ = {};
  QueryStats& stats = account_.stats;
  if (!is_usable(query, store_.centroids().d())) {
    stats.status = QueryStatus::invalid_query;
    return hits_;
  }

  probe::ExhaustiveRule exhaustive(certain_epsilon_);
  probe::QuakeRule quake(model.caps, request.goal.target);
  probe::StopRule* rule = &rule_;
  if (model.caps.options().stop_rule == StopRuleKind::quake) rule = &quake;
  if (request.exact) rule = &exhaustive;
  if (rule == &rule_) {
    // Whoever sets a floor expects all that a stock search of those lists would find.
    rule_.begin(controller, request.wanted,
                {request.goal, request.mode, request.label,
                 request.min_lists > 1 ? probe::kSureEpsilon : 0},
                request.scan.filter != nullptr ? &scanner_.selectivity() : nullptr);
    seen_.scored.clear();
    request.scan.scored = rule_.may_audit() ? &seen_.scored : nullptr;
  }
  const probe::Frontier& frontier = run(model, query, request, *rule);

  for (const probe::Neighbour& found : results_.held()) store_.prefetch_id(found.position);

  stats.status = frontier.capped || scanner_.was_cut() ? QueryStatus::capped : QueryStatus::ok;
  stats.lists = frontier.lists;
  stats.vectors_read = scanner_.vectors_read();
  stats.reranked = scanner_.reranked();
  account_.work = work(frontier);
  constexpr size_t kEstimateOneIn = 16;
  if (detailed || served_++ % kEstimateOneIn == 0) {
    account_.estimate_weight = detailed ? 1 : kEstimateOneIn;
    const size_t lists = scanner_.setup().lists;
    stats.estimated_recall = frontier.lists == lists ? 1 : quake.estimated_recall();
    if (rule == &rule_) stats.estimated_recall = rule_.estimated_recall(frontier, lists);
    stats.d_eff = probe::likely_dimension(results_.held(), scanner_.setup().origin);
  }
  const float sign = store_.centroids().by_direction() ? -1 : 1;
  for (const probe::Neighbour& found : results_.sort()) {
    hits_.push_back({sign * found.distance, found.position});
  }

  if (rule == &rule_) learn(controller, query, request);
  return hits_;
}

// Shows the search that has just ended to the observer and the controller.
void Searcher::learn(probe::Controller& controller, const float* query, const Request& request) {
  const std::optional<probe::Signature> signature = rule_.signature();
  if (!signature) return;
  const probe::Frontier& frontier = loop_.frontier();
  if (request.observer != nullptr) {
    request.observer->saw(query, scanner_.nearest(frontier.stage_of.size()), frontier,
                          [&] { return rule_.ranker().footprint(frontier); });
  }
  account_.owes_audit = rule_.is_deferred();
  if (!probe::learns(request.mode) || account_.owes_audit) return;
  if (request.mode == probe::Mode::auditing && !rule_.may_audit()) return;
  std::optional<probe::Audit> found;
  if (rule_.may_audit()) found = audit(controller.model(), query, request);
  controller.observe(rule_.kind(), request.goal, *signature, found);
}

probe::GroundTruth Searcher::ground_truth(const RecallModel& model, const float* query,
                                          probe::Wanted depth, float reach,
                                          ListScanner::Options options) {
  probe::GroundTruth ground_truth;
  options.scored = &ground_truth.scored;
  probe::GroundTruthRule rule(reach);
  const probe::Frontier& frontier = run(model, query, {.wanted = depth, .scan = options}, rule);
  ground_truth.finish(scanner_, results_, frontier);
  return ground_truth;
}

// Makes an audit of the search that has just ended.
probe::Audit Searcher::audit(const RecallModel& model, const float* query, Request request) {
  const probe::Frontier& frontier = loop_.frontier();
  const bool capped = account_.stats.status == QueryStatus::capped;
  if (capped) {
    // Leaving it out would leave out the hard queries.
    request.scan.max_vectors = std::numeric_limits<size_t>::max();
    seen_.scored.clear();
    rule_.repeat();
    account_.audit_work = work(run(model, query, request, rule_));
  }
  seen_.finish(scanner_, results_, frontier);
  seen_.add_runner_up();
  probe::Audit found = rule_.audit(seen_, request.wanted, frontier);
  const auto answers = seen_.answers(request.wanted);
  if (capped) {
    const float sign = store_.centroids().by_direction() ? -1 : 1;
    const auto right = std::ranges::count_if(
        hits_, [&](Hit hit) { return sign * hit.distance <= answers.back().distance; });
    account_.stats.audited_recall =
        answers.empty() ? 1 : static_cast<float>(right) / static_cast<float>(answers.size());
  } else {
    account_.stats.audited_recall = found.recall();
    const double own = static_cast<double>(found.lists) / static_cast<double>(frontier.lists);
    account_.audit_work = (1 - own) * account_.work;
    account_.work -= account_.audit_work;
  }
  for (size_t i = 0; rule_.kind().is_plain() && i < Account::kStockSample; ++i) {
    const uint32_t rank = answers[(2 * i + 1) * answers.size() / (2 * Account::kStockSample)].rank;
    account_.stock_shares.push_back(static_cast<float>(scanner_.route().stock_nprobe(rank)) /
                                    static_cast<float>(store_.ivf().nlist));
  }
  return found;
}

void SearcherPool::lend(absl::FunctionRef<void(Searcher&)> work) {
  std::unique_ptr<Searcher> searcher;
  {
    const MutexLock lock(mutex_);
    if (std::exchange(generation_, storage_.generation()) != storage_.generation()) idle_.clear();
    if (!idle_.empty()) {
      searcher = std::move(idle_.back());
      idle_.pop_back();
    }
  }
  if (!searcher) searcher = std::make_unique<Searcher>(storage_.store());
  work(*searcher);
  searcher->expect({});
  const MutexLock lock(mutex_);
  idle_.push_back(std::move(searcher));
}

probe::GroundTruth SearcherPool::ground_truth(const RecallModel& model, const float* query,
                                              probe::Wanted depth, float reach,
                                              std::optional<Position> left_out) {
  CancelScope::check();
  probe::GroundTruth searched;
  lend([&](Searcher& searcher) {
    searched = searcher.ground_truth(model, query, depth, reach, {.left_out = left_out});
  });
  return searched;
}

std::vector<faiss::idx_t> SearcherPool::search(probe::Controller& controller, const float* query,
                                               size_t k, float target,
                                               std::optional<Position> left_out) {
  const Request request{.wanted = {k}, .goal = {target}, .scan = {.left_out = left_out}};
  std::vector<faiss::idx_t> found;
  lend([&](Searcher& searcher) {
    for (const Hit& hit : searcher.search(controller, query, request, false))
      found.push_back(storage_.store().id_at(hit.position));
  });
  return found;
}

void SearcherPool::release() {
  const MutexLock lock(mutex_);
  idle_.clear();
}

}  // namespace faiss_aps
