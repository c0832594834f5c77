#include "faiss_ext/searcher.h"

#include "faiss_ext/probe/dimension.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {

const probe::Frontier& Searcher::run(const float* query, probe::Wanted wanted,
                                     probe::StopRule& rule, size_t least_lists,
                                     const ListScanner::Options& options, bool in_order) {
  if (in_order) {
    scanner_.route().begin(query, steering_.longest, steering_.caps.geometry().needs_gaps());
  } else {
    scanner_.route().begin_unordered();
  }
  scanner_.begin(query, options);
  results_.reset(wanted);
  return loop_.run(scanner_, rule, {least_lists, options.most_vectors}, results_);
}

// In estimated vectors. It only paces audits, so it need not be exact, but it must be repeatable.
double Searcher::work(const probe::Frontier& frontier) const {
  constexpr double kPerList = 100;
  constexpr double kPerKey = 64;
  constexpr double kPerCentroid = 2;
  return static_cast<double>(scanner_.vectors_read()) +
         kPerList * static_cast<double>(frontier.lists) +
         kPerKey * static_cast<double>(scanner_.confirmed()) +
         kPerCentroid * static_cast<double>(scanner_.setup().lists);
}

std::span<const Hit> Searcher::search(const float* query, const Request& request, bool detailed,
                                      QueryStats& stats) {
  hits_.clear();
  stats = {};
  if (!is_usable(query, store_.centroids().d())) {
    stats.status = QueryStatus::invalid_query;
    monitor_.record(stats, false, 0, 0, 0);
    return hits_;
  }

  probe::ExhaustiveRule exhaustive(probe::kInfinity);
  probe::QuakeRule quake(steering_.caps, request.goal.target);
  probe::StopRule* rule = &rule_;
  if (request.exact) {
    rule = &exhaustive;
  } else if (steering_.caps.options().stop_rule == StopRuleKind::quake) {
    rule = &quake;
  } else {
    // Whoever sets a floor expects all that a stock search of those lists would find.
    rule_.begin(steering_.caps, steering_.tuner, request.wanted, request.goal, scanner_.sieve(),
                request.least_lists > 1 ? probe::kSureEpsilon : 0);
  }
  const bool has_cap = request.scan.most_vectors < store_.shapes().vectors();
  const probe::Frontier& frontier = run(query, request.wanted, *rule, request.least_lists,
                                        request.scan, !request.exact || has_cap);

  stats.status = frontier.capped || scanner_.was_cut() ? QueryStatus::capped : QueryStatus::ok;
  stats.lists = frontier.lists;
  stats.vectors_read = scanner_.vectors_read();
  stats.reranked = scanner_.confirmed();
  const bool estimated = detailed || served_++ % Monitor::kEstimateOneIn == 0;
  if (estimated) {
    const size_t lists = scanner_.setup().lists;
    stats.estimated_recall = frontier.lists == lists ? 1 : quake.estimated_recall();
    if (rule == &rule_) stats.estimated_recall = rule_.estimated_recall(frontier, lists);
    stats.d_eff = probe::likely_dimension(results_.held(), scanner_.setup().origin);
  }
  const float sign = store_.centroids().by_direction() ? -1 : 1;
  for (const probe::Neighbour& found : results_.sort()) {
    hits_.push_back({sign * found.key, {scanner_.route()[found.rank].list, found.offset}});
  }

  const double own_work = work(frontier);
  double audit_work = 0;
  if (rule == &rule_ && request.learning && rule_.signature() &&
      steering_.tuner.observe(rule_.kind(), request.goal, *rule_.signature(), own_work)) {
    audit_work = audit(query, request, stats);
  }
  monitor_.record(stats, estimated, request.goal.target, own_work, audit_work);
  return hits_;
}

probe::Survey Searcher::survey(const float* query, probe::Wanted depth,
                               ListScanner::Options options) {
  probe::Survey survey;
  options.sightings = &survey.sightings;
  options.most_vectors = std::numeric_limits<size_t>::max();
  // A filter can hide its best matches behind any number of lists that have none.
  probe::SurveyRule far;
  probe::ExhaustiveRule all(probe::kSureEpsilon);
  const probe::Frontier& frontier =
      run(query, depth, options.filter != nullptr ? static_cast<probe::StopRule&>(all) : far, 1,
          options);
  survey.work = work(frontier);
  survey.finish(scanner_, results_, frontier);
  return survey;
}

// The caller keeps the answer that the rule gave, so that answers do not depend on audits.
double Searcher::audit(const float* query, const Request& request, QueryStats& stats) {
  const auto answers = results_.held().first(hits_.size());
  const std::vector<probe::Neighbour> given(answers.begin(), answers.end());
  const probe::Survey surveyed = survey(query, probe::survey_depth(request.wanted), request.scan);
  stats.audited_recall = surveyed.recall(request.wanted, given);
  const size_t held = std::max(surveyed.answers(request.wanted).size(), probe::Results::kLeast);
  const auto nearest = std::span(surveyed.truth).first(std::min(held, surveyed.truth.size()));
  steering_.tuner.learn(rule_.kind(), request.goal,
                        {probe::trace(surveyed, request.wanted, steering_.caps, rule_.plan().model),
                         probe::likely_dimension(nearest, surveyed.setup.origin), surveyed.work});
  return surveyed.work;
}

}  // namespace faiss_aps
