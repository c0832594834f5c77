#include "faiss_ext/index/searching.h"

#include <faiss/IndexIDMap.h>
#include <faiss/impl/AuxIndexStructures.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "faiss_ext/error.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/validation.h"

namespace faiss_aps::searching {
namespace {

// For a range search with no selector, FAISS's id map passes one that wraps nothing.
faiss::IDSelector* selector_of(const faiss::SearchParameters* params) {
  faiss::IDSelector* selector = params != nullptr ? params->sel : nullptr;
  const auto* mapped = dynamic_cast<const faiss::IDSelectorTranslated*>(selector);
  return mapped != nullptr && mapped->sel == nullptr ? nullptr : selector;
}

// The parameters of the stock search, if that is the one to run.
class StockParameters : faiss::IDSelector {
 public:
  StockParameters(const Core& core, const faiss::SearchParameters* params) {
    const auto* ours = dynamic_cast<const SearchParametersAPS*>(params);
    const bool adaptive = core.settings.adaptive;
    if (ours != nullptr ? ours->adaptive.value_or(adaptive) : adaptive) return;
    if (ours != nullptr && (ours->recall_target || ours->confidence || ours->stats != nullptr))
      fail(
          "with adaptive = false, a search takes no target or confidence, and keeps no statistics");
    const auto* theirs = dynamic_cast<const faiss::SearchParametersIVF*>(params);
    if (theirs != nullptr) made_ = *theirs;
    if (theirs == nullptr || ours != nullptr) {  // What those leave unset is the index's.
      if (theirs == nullptr || made_.nprobe == 0) made_.nprobe = core.ivf.nprobe;
      if (made_.max_codes == 0) made_.max_codes = core.ivf.max_codes;
    }
    made_.sel = selector_ = selector_of(params);
    if (selector_ != nullptr && holds_ != nullptr && !Filter::is_inline(*selector_))
      made_.sel = this;
    // A copy would lose the fields of a subclass, such as IVFPQSearchParameters.
    const bool is_subclass =
        theirs != nullptr && ours == nullptr && typeid(*theirs) != typeid(made_);
    chosen_ = is_subclass && theirs->sel == selector_ ? theirs : &made_;
  }

  const faiss::SearchParametersIVF* get() const { return chosen_; }

 private:
  // FAISS calls the user's selector on its own threads, from which it may read the index too.
  bool is_member(idx_t id) const override {
    const Hold borrowed(holds_);
    return selector_->is_member(id);
  }

  const Hold* holds_ = Hold::current();
  faiss::IDSelector* selector_ = nullptr;
  faiss::SearchParametersIVF made_;
  const faiss::SearchParametersIVF* chosen_ = nullptr;
};

// Whether the index's own virtual calls lead back here.
bool is_ours(const faiss::IndexIVF& ivf) { return dynamic_cast<const Adaptive*>(&ivf) != nullptr; }

probe::Mode mode_of(const Adaptive& settings) {
  return settings.learning ? probe::Mode::learning : probe::Mode::frozen;
}

size_t usual_k(const Core& core) {
  const size_t k = core.batches.monitor().last_k();
  return k > 0 ? k : kUsualK;
}

bool must_be_exact(const Core& core, const Request& request, size_t vectors) {
  return request.goal.target == 1 || request.min_lists >= core.ivf.nlist ||
         !core.recall.model().calibrated() || request.wanted.k >= vectors ||
         request.wanted.radius == probe::kInfinity;
}

void run(Core& core, idx_t n, const float* x, probe::Wanted wanted,
         const faiss::SearchParameters* params, BatchRunner::Sink sink) {
  if (n < 0 || (n > 0 && x == nullptr)) fail("cannot search for %d queries at %p", n, x);
  const Adaptive& settings = core.settings;
  const ThreadLimit limit(n == 1 && !settings.parallel_query ? 1 : settings.max_threads);
  core.refresh();
  const size_t vectors = core.storage.store().shapes().vectors();

  static const SearchParametersAPS kUnset;
  const auto* ours = dynamic_cast<const SearchParametersAPS*>(params);
  const SearchParametersAPS& call = ours != nullptr ? *ours : kUnset;
  const size_t k = wanted.is_range() ? kUsualK : wanted.k;
  const bool named = call.recall_target.has_value();
  const probe::Goal goal{named ? *call.recall_target : core.fidelity->target(k),
                         call.confidence.value_or(settings.confidence)};
  check_goal(goal);
  core.fidelity->check(k, goal, named);

  Request request{.wanted = wanted,
                  .goal = core.fidelity->aim(k, goal),
                  .mode = mode_of(settings),
                  .label = probe::label_code(call.label),
                  .min_lists = std::max<size_t>(core.nprobe.floor(named), 1),
                  .ways = core.recall.ways(),
                  .observer = core.observer};
  if (core.ivf.max_codes > 0) request.scan.max_vectors = core.ivf.max_codes;
  if (const auto* theirs = dynamic_cast<const faiss::SearchParametersIVF*>(params)) {
    if (theirs->nprobe > (ours != nullptr ? 0 : 1)) request.min_lists = theirs->nprobe;
    if (theirs->max_codes > 0) request.scan.max_vectors = theirs->max_codes;
  }
  request.exact = must_be_exact(core, request, vectors);
  core.batches.run(
      {static_cast<size_t>(n), x, request, k, goal.target, selector_of(params), call.stats},
      core.recall.controller(), *core.fidelity, sink);
}

ListHealth list_health(const faiss::InvertedLists& lists) {
  std::vector<size_t> sizes(lists.nlist);
  for (size_t list = 0; list < sizes.size(); ++list) sizes[list] = lists.list_size(list);
  std::ranges::sort(sizes);
  return {.lists = sizes.size(),
          .empty = static_cast<size_t>(std::ranges::count(sizes, 0)),
          .mean = static_cast<double>(lists.compute_ntotal()) / static_cast<double>(sizes.size()),
          .p50 = sizes[sizes.size() / 2],
          .p99 = sizes[sizes.size() * 99 / 100],
          .max = sizes.back()};
}

}  // namespace

void search(Core& core, idx_t n, const float* x, idx_t k, float* distances, idx_t* labels,
            float* recons, const faiss::SearchParameters* params) {
  const faiss::IndexIVF& ivf = core.ivf;
  if (const StockParameters stock(core, params); stock.get() != nullptr) {
    if (recons != nullptr) {
      ivf.IndexIVF::search_and_reconstruct(n, x, k, distances, labels, recons, stock.get());
    } else if (is_ours(ivf)) {
      ivf.IndexIVF::search(n, x, k, distances, labels, stock.get());
    } else {
      ivf.search(n, x, k, distances, labels, stock.get());
    }
    return;
  }
  if (k < 1) fail("k is %d, and must be at least 1", k);
  const float missing =
      std::numeric_limits<float>::max() * (ivf.metric_type == faiss::METRIC_L2 ? 1.0F : -1.0F);
  const size_t d = ivf.d;
  run(core, n, x, {static_cast<size_t>(k)}, params, [&](size_t row, std::span<const Hit> hits) {
    const ListStore& store = core.storage.store();
    size_t at = row * k;
    for (const auto& [distance, position] : hits) {
      distances[at] = distance;
      labels[at] = store.id_at(position);
      if (recons != nullptr) store.copy_vector(position, recons + at * d);
      ++at;
    }
    const size_t rest = k - hits.size();
    std::fill_n(distances + at, rest, missing);
    std::fill_n(labels + at, rest, -1);
    if (recons != nullptr) std::fill_n(recons + at * d, rest * d, NAN);
  });
}

void range_search(Core& core, idx_t n, const float* x, float radius,
                  faiss::RangeSearchResult& result, const faiss::SearchParameters* params) {
  const faiss::IndexIVF& ivf = core.ivf;
  if (const StockParameters stock(core, params); stock.get() != nullptr) {
    if (params != nullptr && stock.get()->max_codes != ivf.max_codes && stock.get()->max_codes > 0)
      fail("the stock range search takes no max_codes: limit it with nprobe");
    is_ours(ivf) ? ivf.IndexIVF::range_search(n, x, radius, &result, stock.get())
                 : ivf.range_search(n, x, radius, &result, stock.get());
    return;
  }
  if (std::isnan(radius)) fail("the radius is NaN");
  if (n < 0 || result.nq != static_cast<size_t>(n))
    fail("the result has room for %d queries, not %d", result.nq, n);
  const float edge = ivf.metric_type == faiss::METRIC_L2 ? radius : -radius;
  std::vector<std::vector<Hit>> found(n);
  run(core, n, x, {1, std::max(edge, std::numeric_limits<float>::lowest())}, params,
      [&](size_t row, std::span<const Hit> hits) { found[row].assign(hits.begin(), hits.end()); });

  for (idx_t row = 0; row < n; ++row) result.lims[row] = found[row].size();
  result.do_allocation();
  size_t at = 0;
  for (const std::vector<Hit>& hits : found) {
    for (const auto& [distance, position] : hits) {
      result.distances[at] = distance;
      result.labels[at++] = core.storage.store().id_at(position);
    }
  }
}

void audit(Core& core, DeferredAudit audit) {
  core.refresh();
  audit.request.ways = core.recall.ways();
  if (!must_be_exact(core, audit.request, core.storage.store().shapes().vectors()))
    core.batches.audit(audit, core.recall.controller());
}

void rehearse(Core& core, std::span<const Position> queries, SearchObserver& observer) {
  if (!core.recall.model().calibrated()) return;
  const ListStore& store = core.storage.store();
  const size_t k = usual_k(core);
  Request request{.wanted = {k},
                  .goal = core.fidelity->aim(k, {std::min(core.fidelity->target(kUsualK), 0.999F)}),
                  .observer = &observer};
  std::vector<float> query(core.ivf.d);
  core.searchers.lend([&](Searcher& searcher) {
    for (const Position position : queries) {
      store.copy_vector(position, query.data());
      request.scan.left_out = position;
      searcher.search(core.recall.controller(), query.data(), request, false);
    }
  });
}

Statistics statistics(Core& core, std::optional<std::string_view> label) {
  core.refresh();
  Statistics out{.recall_target = core.fidelity->target(kUsualK),
                 .reference = "original vectors",
                 .simd = scan::simd_target()};
  const auto code = label ? std::optional(probe::label_code(*label)) : std::nullopt;
  core.batches.monitor().report(code, out);
  if (core.recall.model().calibrated() && core.aim() < 1) {
    probe::Ways* ways = core.recall.ways();
    const bool walks = ways != nullptr && ways->latest(code) == probe::Way::links;
    (walks ? ways->walks() : core.recall.controller()).report(code, mode_of(core.settings), out);
  } else {
    out.confirmed = true;
    out.state = "exact: every list is read";
  }
  out.bytes.calibration = core.recall.controller().bytes() + core.recall.model().caps.bytes();
  if (core.recall.ways() != nullptr) out.bytes.calibration += core.recall.ways()->bytes();
  if (core.storage.links) out.unlinked = core.storage.links->graph.unlinked().size();
  core.fidelity->report(usual_k(core), out);
  if (core.storage.originals) out.bytes.originals = core.storage.originals->bytes();
  if (core.storage.is_open()) {
    out.list_health = list_health(*core.ivf.invlists);
    core.storage.store().count_bytes(out.bytes);
  }
  return out;
}

}  // namespace faiss_aps::searching
