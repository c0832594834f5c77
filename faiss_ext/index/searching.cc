#include <faiss/IndexIDMap.h>
#include <faiss/impl/AuxIndexStructures.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <thread>

#include "faiss_aps/cancel.h"
#include "faiss_ext/codec/reranking.h"
#include "faiss_ext/error.h"
#include "faiss_ext/index/core.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

// Whether the index's own virtual calls lead back here.
bool is_subclass(const faiss::IndexIVF& ivf) {
  return dynamic_cast<const Adaptive*>(&ivf) != nullptr;
}

// For a range search with no selector, FAISS's id map passes one that wraps nothing.
faiss::IDSelector* selector_of(const faiss::SearchParameters* params) {
  faiss::IDSelector* selector = params != nullptr ? params->sel : nullptr;
  const auto* mapped = dynamic_cast<const faiss::IDSelectorTranslated*>(selector);
  return mapped != nullptr && mapped->sel == nullptr ? nullptr : selector;
}

// FAISS's callback is not made for many threads.
void check_interrupts(std::thread::id caller, idx_t queries) {
  if (std::this_thread::get_id() == caller) faiss::InterruptCallback::check();
  if (queries > 1) CancelScope::check();
}

// FAISS's global counters, which its own searches update without any lock.
void count_in_faiss(size_t& counter, size_t more) {
  std::atomic_ref(counter).fetch_add(more, std::memory_order_relaxed);
}

}  // namespace

// Parameters for the stock search, or null if that is not the one to run. They may be in `made`.
const faiss::SearchParametersIVF* Engine::stock_parameters(const faiss::SearchParameters* params,
                                                           faiss::SearchParametersIVF& made) const {
  const auto* ours = dynamic_cast<const SearchParametersAPS*>(params);
  if (ours != nullptr ? ours->adaptive.value_or(settings_.adaptive) : settings_.adaptive)
    return nullptr;
  if (ours != nullptr && (ours->recall_target || ours->confidence || ours->stats != nullptr))
    fail("with adaptive = false, a search takes no target or confidence, and keeps no statistics");
  const auto* theirs = dynamic_cast<const faiss::SearchParametersIVF*>(params);
  // A copy would lose the fields of a subclass, such as IVFPQSearchParameters.
  if (theirs != nullptr && ours == nullptr && theirs->sel == selector_of(params)) return theirs;
  if (theirs != nullptr) made = *theirs;
  if (theirs == nullptr || ours != nullptr) {  // What those leave unset is the index's.
    if (theirs == nullptr || made.nprobe == 0) made.nprobe = ivf_.nprobe;
    if (made.max_codes == 0) made.max_codes = ivf_.max_codes;
  }
  made.sel = selector_of(params);
  return &made;
}

// What the user is promised. A target of the index's that has sunk under the ceiling is let be.
probe::Goal Engine::goal_for(size_t k, const SearchParametersAPS* params) const {
  const bool named_here = params != nullptr && params->recall_target;
  probe::Goal goal{target_at(k), settings_.confidence};
  if (params != nullptr)
    goal = {params->recall_target.value_or(goal.target),
            params->confidence.value_or(goal.confidence)};
  check_goal(goal);
  if (named_here || goal.confidence > 0) {
    check_reachable(k, goal);
  } else if (goal.target == settings_.recall_target && goal.target != ledger_.reached_target) {
    check_reachable(kUsualK, goal);
  }
  return goal;
}

Request Engine::make_request(probe::Wanted wanted, probe::Goal aim,
                             const faiss::SearchParameters* params) const {
  Request request{
      .wanted = wanted, .goal = aim, .learning = settings_.learning, .observer = observer_};
  // Our own nprobe is no floor. It means exact only while the target is the one it was set for.
  const auto* ours = dynamic_cast<const SearchParametersAPS*>(params);
  const bool other_target = (ours != nullptr && ours->recall_target) ||
                            settings_.recall_target != ledger_.own_nprobe_target;
  size_t floor = ivf_.nprobe != ledger_.own_nprobe || (ivf_.nprobe >= ivf_.nlist && !other_target)
                     ? ivf_.nprobe
                     : 1;
  size_t max_codes = ivf_.max_codes;
  if (const auto* theirs = dynamic_cast<const faiss::SearchParametersIVF*>(params)) {
    if (theirs->nprobe > (ours != nullptr ? 0 : 1)) floor = theirs->nprobe;
    if (theirs->max_codes > 0) max_codes = theirs->max_codes;
  }

  request.least_lists = std::max<size_t>(floor, 1);
  if (max_codes > 0) request.scan.most_vectors = max_codes;
  request.exact = request.goal.target == 1 || floor >= ivf_.nlist || !steering_->calibrated() ||
                  wanted.k >= store().shapes().vectors() || wanted.radius == probe::kInfinity;
  return request;
}

void Engine::run(idx_t n, const float* x, probe::Wanted wanted,
                 const faiss::SearchParameters* params, Sink sink) {
  if (n < 0 || (n > 0 && x == nullptr)) fail("cannot search for %d queries at %p", n, x);
  const ThreadLimit limit(n == 1 && !settings_.parallel_query ? 1 : settings_.max_threads);
  refresh();
  store();
  const auto* ours = dynamic_cast<const SearchParametersAPS*>(params);
  const size_t k = wanted.is_range() ? kUsualK : wanted.k;
  const probe::Goal goal = goal_for(k, ours);
  Request request = make_request(wanted, aim_for(k, goal), params);
  request.scan.parallel = n == 1 && omp_get_max_threads() > 1;
  const probe::CodeLoss& loss = steering_->gauges.code_loss;
  std::optional<Filter> filter;
  if (const faiss::IDSelector* selector = selector_of(params)) {
    request.scan.filter = &filter.emplace(*selector);
    request.scan.filter_name = filter_names_.name(*filter, n, *store_, stamp_);
    request.scan.batch = n > 1 ? ++batches_ : 0;
  }
  QueryStats* all_stats = ours != nullptr ? ours->stats : nullptr;

  constexpr size_t kMostPiece = 16;
  const size_t piece = std::clamp<size_t>(n / (4 * omp_get_max_threads()), 1, kMostPiece);
  const auto caller = std::this_thread::get_id();
  parallel_pieces(n, piece, [&](size_t first, size_t end) {
    check_interrupts(caller, n);
    size_t lists = 0;
    size_t vectors = 0;
    searchers_->lend([&](Searcher& searcher) {
      searcher.expect({x + first * ivf_.d, x + end * ivf_.d});
      for (size_t row = first; row < end; ++row) {
        sink(row, searcher.search(*steering_, x + row * ivf_.d, request, all_stats != nullptr));
        Account account = searcher.account();
        QueryStats& stats = account.stats;
        if (account.estimate_weight > 0 && !loss.ladder.empty())
          stats.estimated_recall = loss.recall_at(k, stats.estimated_recall);
        monitor_.record(account, k, goal.target);
        if (all_stats != nullptr) all_stats[row] = stats;
        lists += stats.lists;
        vectors += stats.vectors_read;
      }
    });
    count_in_faiss(faiss::indexIVF_stats.nq, end - first);
    count_in_faiss(faiss::indexIVF_stats.nlist, lists);
    count_in_faiss(faiss::indexIVF_stats.ndis, vectors);
  });
}

void Engine::reconstruct(Position position, float* out) const {
  copy_best_vector(store(), originals_.get(), store().open(position.list), position.offset, out);
}

void Engine::search(idx_t n, const float* x, idx_t k, float* distances, idx_t* labels,
                    float* recons, const faiss::SearchParameters* params) {
  faiss::SearchParametersIVF made;
  if (const auto* stock = stock_parameters(params, made)) {
    if (!is_subclass(ivf_) && recons == nullptr) {
      ivf_.search(n, x, k, distances, labels, stock);
    } else if (recons != nullptr) {
      ivf_.IndexIVF::search_and_reconstruct(n, x, k, distances, labels, recons, stock);
    } else {
      ivf_.IndexIVF::search(n, x, k, distances, labels, stock);
    }
    return;
  }
  if (k < 1) fail("k is %d, and must be at least 1", k);
  const float missing =
      std::numeric_limits<float>::max() * (ivf_.metric_type == faiss::METRIC_L2 ? 1.0F : -1.0F);
  const size_t d = ivf_.d;
  run(n, x, {static_cast<size_t>(k)}, params, [&](size_t row, std::span<const Hit> hits) {
    size_t at = row * k;
    for (const auto& [distance, position] : hits) {
      distances[at] = distance;
      labels[at] = store_->id_at(position);
      if (recons != nullptr) reconstruct(position, recons + at * d);
      ++at;
    }
    const size_t rest = k - hits.size();
    std::fill_n(distances + at, rest, missing);
    std::fill_n(labels + at, rest, -1);
    if (recons != nullptr)
      std::fill_n(recons + at * d, rest * d, std::numeric_limits<float>::quiet_NaN());
  });
}

void Engine::range_search(idx_t n, const float* x, float radius, faiss::RangeSearchResult& result,
                          const faiss::SearchParameters* params) {
  faiss::SearchParametersIVF made;
  if (const auto* stock = stock_parameters(params, made)) {
    if (is_subclass(ivf_)) {
      ivf_.IndexIVF::range_search(n, x, radius, &result, stock);
    } else {
      ivf_.range_search(n, x, radius, &result, stock);
    }
    return;
  }
  if (std::isnan(radius)) fail("the radius is NaN");
  if (n < 0 || result.nq != static_cast<size_t>(n))
    fail("the result has room for %d queries, not %d", result.nq, n);
  const float edge = ivf_.metric_type == faiss::METRIC_L2 ? radius : -radius;
  std::vector<std::vector<Hit>> found(n);
  run(n, x, {1, std::max(edge, std::numeric_limits<float>::lowest())}, params,
      [&](size_t row, std::span<const Hit> hits) { found[row].assign(hits.begin(), hits.end()); });
  for (idx_t row = 0; row < n; ++row) result.lims[row] = found[row].size();
  result.do_allocation();
  size_t at = 0;
  for (const std::vector<Hit>& hits : found) {
    for (const auto& [distance, position] : hits) {
      result.distances[at] = distance;
      result.labels[at++] = store_->id_at(position);
    }
  }
}

}  // namespace faiss_aps
