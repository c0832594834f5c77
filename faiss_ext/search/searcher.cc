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

probe::StopRule& Searcher::begin_rule(probe::Controller& controller, Request& request) {
  // Whoever sets a floor expects all that a stock search of those lists would find.
  const bool has_floor = request.min_lists > 1;
  const probe::YieldRule::Order order{request.goal, request.mode, request.label,
                                      has_floor ? probe::kSureEpsilon : 0};
  const bool filtered = request.scan.filter != nullptr;
  // A floor and a cap are about lists.
  if (has_floor || request.scan.max_vectors < store_.shapes().vectors()) request.ways = nullptr;
  probe::StopRule* rule = &link_rule_;
  if (request.walk) {
    link_rule_.begin(
        {.verdict = {.setting = *request.walk, .odd_threshold = request.walk->threshold}});
  } else if (request.ways != nullptr) {
    const auto unlinked = static_cast<double>(store_.links()->graph.unlinked().size());
    link_rule_.begin(*request.ways, controller, request.wanted, order,
                     unlinked * work_per_row(store_.ivf().d), filtered);
  } else {
    rule_.begin(controller, request.wanted, order, filtered ? &scanner_.selectivity() : nullptr);
    rule = &rule_;
  }
  const bool may_audit =
      rule == &link_rule_ && link_rule_.walks() ? link_rule_.audits() : rule_.may_audit();
  seen_.scored.clear();
  request.scan.scored = may_audit ? &seen_.scored : nullptr;
  return *rule;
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
  probe::StopRule* rule = &quake;
  if (request.exact) {
    rule = &exhaustive;
  } else if (model.caps.options().stop_rule != StopRuleKind::quake) {
    rule = &begin_rule(controller, request);
  }
  const probe::Frontier& frontier = run(model, query, request, *rule);
  const bool walked = rule == &link_rule_ && link_rule_.walks();
  const bool by_yield = rule == &rule_ || (rule == &link_rule_ && !walked);

  for (const probe::Neighbour& found : results_.held()) store_.prefetch_id(found.position);

  stats.status = frontier.capped || scanner_.was_cut() ? QueryStatus::capped : QueryStatus::ok;
  stats.lists = frontier.lists;
  stats.vectors_read = scanner_.vectors_read();
  stats.reranked = scanner_.reranked();
  stats.followed = scanner_.followed();
  account_.work = scanner_.work();
  constexpr size_t kEstimateOneIn = 16;
  if (detailed || served_++ % kEstimateOneIn == 0) {
    account_.estimate_weight = detailed ? 1 : kEstimateOneIn;
    const size_t lists = scanner_.setup().lists;
    stats.estimated_recall = frontier.lists == lists ? 1 : quake.estimated_recall();
    if (by_yield) stats.estimated_recall = rule_.estimated_recall(frontier, lists);
    if (walked && frontier.lists < lists) stats.estimated_recall = link_rule_.estimated_recall();
    stats.d_eff = probe::likely_dimension(results_.held(), scanner_.setup().origin);
  }
  const float sign = store_.centroids().by_direction() ? -1 : 1;
  for (const probe::Neighbour& found : results_.sort()) {
    hits_.push_back({sign * found.distance, found.position});
  }

  if (by_yield) learn(controller, query, request);
  if (walked) learn_walk(request);
  return hits_;
}

// Whether the controller is to see the search that has just ended.
bool Searcher::teaches(probe::Mode mode, bool audited) const {
  return probe::learns(mode) && !account_.owes_audit && (audited || mode != probe::Mode::auditing);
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
  if (!teaches(request.mode, rule_.may_audit())) return;
  std::optional<probe::Audit> found;
  if (rule_.may_audit()) found = audit(controller.model(), query, request);
  controller.observe(rule_.kind(), request.goal, *signature, found);
  if (request.ways != nullptr)
    request.ways->observe(rule_.kind(), request.goal, probe::Way::lists, account_.work,
                          found.has_value());
}

void Searcher::learn_walk(const Request& request) {
  account_.owes_audit = link_rule_.is_deferred();
  if (!teaches(request.mode, link_rule_.audits())) return;
  const probe::Kind kind = link_rule_.kind();
  std::optional<probe::Audit> found;
  if (link_rule_.audits()) {
    found = audit_walk(request.wanted);
    account_.stats.audited_recall = found->recall();
    account_.audit_work = std::max(0.0, account_.work - link_rule_.own_work());
    account_.work -= account_.audit_work;
    note_stock_shares(kind, seen_.answers(request.wanted));
  }
  request.ways->walks().observe(kind, request.goal, link_rule_.signature(), found);
  request.ways->observe(kind, request.goal, probe::Way::links,
                        account_.work - link_rule_.unlinked_work(), found.has_value());
}

probe::Audit Searcher::audit_walk(probe::Wanted wanted) {
  seen_.take_answers(results_);
  if (seen_.truth.empty()) return {};
  seen_.add_runner_up();
  return link_rule_.audit(seen_, wanted, loop_.frontier().lists);
}

probe::Trace Searcher::trace_walk(const RecallModel& model, const float* query, size_t k,
                                  ListScanner::Options options) {
  if (!is_usable(query, store_.centroids().d())) return {};
  seen_.scored.clear();
  options.scored = &seen_.scored;
  link_rule_.begin_far(k);
  run(model, query, {.wanted = {k}, .scan = options}, link_rule_);
  return {audit_walk({k}).required, link_rule_.signature()};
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
    run(model, query, request, rule_);
    account_.audit_work = scanner_.work();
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
  note_stock_shares(rule_.kind(), answers);
  return found;
}

void Searcher::note_stock_shares(probe::Kind kind, std::span<const probe::Neighbour> answers) {
  for (size_t i = 0; kind.is_plain() && !answers.empty() && i < Account::kStockSample; ++i) {
    const auto& answer = answers[(2 * i + 1) * answers.size() / (2 * Account::kStockSample)];
    account_.stock_shares.push_back(static_cast<float>(scanner_.route().stock_nprobe(answer)) /
                                    static_cast<float>(store_.ivf().nlist));
  }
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
