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

// It only paces audits, so it need not be exact, but it must be repeatable.
double Searcher::work(const probe::Frontier& frontier) const {
  constexpr size_t kPerList = 100;
  constexpr size_t kPerDistance = 64;
  constexpr size_t kPerCentroid = 2;
  return static_cast<double>(scanner_.vectors_read() + kPerList * frontier.lists +
                             kPerDistance * scanner_.reranked() +
                             kPerCentroid * scanner_.setup().lists);
}

std::span<const Hit> Searcher::search(probe::Tuner& tuner, const float* query,
                                      const Request& request, bool detailed) {
  const RecallModel& model = tuner.model();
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
  if (request.exact) {
    rule = &exhaustive;
  } else if (model.caps.options().stop_rule == StopRuleKind::quake) {
    rule = &quake;
  } else {
    // Whoever sets a floor expects all that a stock search of those lists would find.
    rule_.begin(model.caps, tuner, request.wanted, request.goal, scanner_.selectivity(),
                request.min_lists > 1 ? probe::kSureEpsilon : 0);
  }
  const probe::Frontier& frontier = run(model, query, request, *rule);

  for (const probe::Neighbour& found : results_.held()) store_.prefetch_id(found.position);

  stats.status = frontier.capped || scanner_.was_cut() ? QueryStatus::capped : QueryStatus::ok;
  stats.lists = frontier.lists;
  stats.vectors_read = scanner_.vectors_read();
  stats.reranked = scanner_.reranked();
  account_.work = work(frontier);
  constexpr size_t kEstimateOneIn = 16;
  if (detailed || served_++ % kEstimateOneIn == 0)
    account_.estimate_weight = detailed ? 1 : kEstimateOneIn;
  if (account_.estimate_weight > 0) {
    const size_t lists = scanner_.setup().lists;
    stats.estimated_recall = frontier.lists == lists ? 1 : quake.estimated_recall();
    if (rule == &rule_) stats.estimated_recall = rule_.estimated_recall(frontier, lists);
    stats.d_eff = probe::likely_dimension(results_.held(), scanner_.setup().origin);
  }
  const float sign = store_.centroids().by_direction() ? -1 : 1;
  for (const probe::Neighbour& found : results_.sort()) {
    hits_.push_back({sign * found.distance, found.position});
  }

  const auto& signature = rule_.signature();
  if (rule == &rule_ && signature && request.observer != nullptr) {
    request.observer->saw(query, scanner_.nearest(frontier.stage_of.size()), frontier,
                          [&] { return rule_.ranker().footprint(frontier); });
  }
  if (rule != &rule_ || !request.learning || !signature) return hits_;
  const ListShapes& shapes = store_.shapes();
  const probe::Age age{shapes.last_renewal(scanner_.route()[0].list), shapes.renewals()};
  if (tuner.observe(rule_.kind(), request.goal, *signature, age, account_.work)) {
    audit(tuner, query, request, rule_.yield_left(frontier, scanner_.setup().lists));
  }
  return hits_;
}

probe::GroundTruth Searcher::ground_truth(const RecallModel& model, const float* query,
                                          probe::Wanted depth, float reach,
                                          ListScanner::Options options) {
  probe::GroundTruth ground_truth;
  options.scored = &ground_truth.scored;
  options.max_vectors = std::numeric_limits<size_t>::max();
  // A filter can hide its best matches behind any number of lists that have none.
  probe::GroundTruthRule rule(options.filter != nullptr ? probe::kInfinity : reach);
  const probe::Frontier& frontier = run(model, query, {.wanted = depth, .scan = options}, rule);
  ground_truth.work = work(frontier);
  ground_truth.finish(scanner_, results_, frontier);
  return ground_truth;
}

// The caller keeps the answer that the rule gave, so that answers do not depend on audits.
void Searcher::audit(probe::Tuner& tuner, const float* query, const Request& request,
                     float yield_left) {
  const RecallModel& model = tuner.model();
  const auto answers = results_.held().first(hits_.size());
  const std::vector<probe::Neighbour> given(answers.begin(), answers.end());
  const probe::GroundTruth searched = ground_truth(
      model, query, probe::ground_truth_depth(request.wanted), rule_.plan().reach, request.scan);
  const float recall = searched.recall(request.wanted, given);
  account_.stats.audited_recall = recall;
  account_.audit_work = searched.work;
  if (request.scan.filter == nullptr && !request.wanted.is_range()) {
    for (const probe::Neighbour& answer : searched.answers(request.wanted)) {
      account_.stock_shares.push_back(
          static_cast<float>(scanner_.route().stock_nprobe(answer.rank)) /
          static_cast<float>(store_.ivf().nlist));
    }
  }
  const size_t held = std::max(searched.answers(request.wanted).size(), probe::Results::kMinSize);
  const auto nearest = std::span(searched.truth).first(std::min(held, searched.truth.size()));
  tuner.learn(rule_.kind(), request.goal,
              {probe::trace(searched, request.wanted, model.caps, rule_.plan().model),
               probe::likely_dimension(nearest, searched.setup.origin), searched.work, 1 - recall,
               yield_left, searched.needed_reach()});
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

std::vector<faiss::idx_t> SearcherPool::search(probe::Tuner& tuner, const float* query, size_t k,
                                               float target, std::optional<Position> left_out) {
  const Request request{.wanted = {k}, .goal = {target}, .scan = {.left_out = left_out}};
  std::vector<faiss::idx_t> found;
  lend([&](Searcher& searcher) {
    for (const Hit& hit : searcher.search(tuner, query, request, false))
      found.push_back(storage_.store().id_at(hit.position));
  });
  return found;
}

void SearcherPool::release() {
  const MutexLock lock(mutex_);
  idle_.clear();
}

}  // namespace faiss_aps
