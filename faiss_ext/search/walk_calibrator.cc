#include "faiss_ext/search/walk_calibrator.h"

#include <numeric>

#include "faiss_aps/cancel.h"
#include "faiss_ext/sampling.h"

namespace faiss_aps {
namespace {

// Each k needs walks of its own, so there are fewer queries than for lists. Audits add to them.
struct RowPlan {
  size_t k;
  size_t queries;
};
constexpr std::array<RowPlan, 6> kPlans{
    {{1, 1000}, {3, 700}, {10, 500}, {30, 250}, {100, 120}, {300, 40}}};

// So many queries are searched both ways, at each target.
constexpr size_t kMaxCompared = 64;

// The work on one query grows with its k.
double cost(size_t k) { return 1 + static_cast<double>(k) / 20; }

}  // namespace

WalkCalibrator::WalkCalibrator(const ListStore& store, SearcherPool& searchers,
                               const Recall& recall, std::span<const float> queries)
    : store_(store),
      searchers_(searchers),
      recall_(recall),
      queries_(queries.begin(), queries.end()),
      numbers_(
          draw_distinct(queries.empty() ? store.shapes().vectors() : queries.size() / store.ivf().d,
                        kPlans[0].queries)),
      job_(run()) {}

std::optional<probe::WalkModel> WalkCalibrator::advance(double steps) {
  budget_.steps += steps;
  list_starts_ = store_.list_starts();
  return job_.run() ? std::optional(std::move(model_)) : std::nullopt;
}

void WalkCalibrator::with_query(
    size_t i, absl::FunctionRef<void(Searcher&, const float*, ListScanner::Options)> search) {
  CancelScope::check();
  const size_t d = store_.ivf().d;
  std::vector<float> stored(d);
  ListScanner::Options options;
  if (queries_.empty()) {
    options.left_out = ListStore::position_of(numbers_[i] % list_starts_.back(), list_starts_);
    store_.copy_vector(*options.left_out, stored.data());
  }
  searchers_.lend([&](Searcher& searcher) {
    search(searcher, queries_.empty() ? stored.data() : &queries_[numbers_[i] * d], options);
  });
}

Job WalkCalibrator::run() {
  model_.calibration.from_queries = !queries_.empty();
  for (const auto [k, queries] : kPlans) {
    if (2 * k <= store_.shapes().vectors())
      co_await measure_outcomes(k, std::min(queries, numbers_.size()));
  }
  for (size_t row = 0; row < model_.calibration.by_k.size(); ++row) {
    const auto [k, queries] = kPlans[row];
    co_await measure_costs(k, std::min({queries / 2, kMaxCompared, numbers_.size()}));
  }
}

Job WalkCalibrator::measure_outcomes(size_t k, size_t queries) {
  std::vector<probe::Trace> traces(queries);
  const auto trace = [&](size_t i) {
    with_query(i, [&](Searcher& searcher, const float* query, ListScanner::Options options) {
      traces[i] = searcher.trace_walk(recall_.model(), query, k, options);
    });
  };
  co_await budget_.for_each(queries, trace, cost(k));
  probe::Row& row = model_.calibration.by_k.emplace_back(k);
  row.add(traces);
}

Job WalkCalibrator::measure_costs(size_t k, size_t queries) {
  probe::WayCosts costs{k};
  std::vector<double> work(queries);
  for (size_t cell = 0; cell < costs.logs.size(); ++cell) {
    Request common{.wanted = {k}, .goal = {probe::WayCosts::kTargets[cell / 2]}};
    if (cell % 2 == 1) common.walk = model_.calibration.setting(k, common.goal);
    const auto search = [&](size_t i) {
      with_query(i, [&](Searcher& searcher, const float* query, ListScanner::Options options) {
        Request request = common;
        request.scan = options;
        searcher.search(recall_.controller(), query, request, false);
        work[i] = searcher.account().work;
      });
    };
    co_await budget_.for_each(queries, search, cost(k) / 2);
    const double sum = std::accumulate(work.begin(), work.end(), 1.0);
    costs.logs[cell] = static_cast<float>(std::log(sum / static_cast<double>(queries)));
  }
  // Its walks cannot tell what the last hundredth of the answers costs, so they gain no more there.
  auto& [lists_low, links_low, lists, links, lists_high, links_high] = costs.logs;
  links_high = std::max(links_high, lists_high + links - lists);
  model_.costs.push_back(costs);
}

}  // namespace faiss_aps
