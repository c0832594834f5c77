// Filters, range searches and the other ways to search.
#include <faiss/impl/AuxIndexStructures.h>

#include <random>
#include <ranges>

#include "tests/support.h"

namespace faiss_aps::test {
namespace {

struct Predicate : faiss::IDSelector {
  std::function<bool(idx_t)> passes;

  explicit Predicate(std::function<bool(idx_t)> test) : passes(std::move(test)) {}
  bool is_member(idx_t id) const override { return passes(id); }
};

TEST(Filter, RandomFiltersMeetTheTargetAndLeaveOtherQueriesAlone) {
  const Data data = mixture(100'000, 64);
  const IndexPtr index = build(data, "IVF256,APS0.9");
  const auto frozen_answer = [&] {
    adaptive(index).learning = false;
    Answer answer = search(*index, data.queries, 10);
    adaptive(index).learning = true;
    return answer;
  };
  warm(*index, data.queries, 10);
  const Answer unfiltered = frozen_answer();
  for (const idx_t kept : {50'000, 5000, 1000, 100, 3, 0}) {
    faiss::IDSelectorRange selector(0, kept);  // Rows are in random order.
    search(*index, data.queries, 10, at(0.9F, &selector));
    const auto recalls = filtered_recalls(
        data, selector, search(*index, data.queries, 10, at(0.9F, &selector)).labels);
    EXPECT_TRUE(kept >= 1000 ? keeps_promise(recalls, 0.9) : reaches(recalls, 0.9)) << kept;
  }
  EXPECT_EQ(frozen_answer(), unfiltered);
}

TEST(Filter, CorrelatedFiltersMeetTheTargetFromTheFirstQuery) {
  Data data = mixture(40'000, 32);
  const Vectors blob = Mixture(32).draw(400, 7, 0, 1);
  std::ranges::copy(blob.values, data.base[0]);
  const IndexPtr index = build(data, "IVF128,APS0.9");
  std::vector<Predicate> filters{
      Predicate([](idx_t id) { return id < 400; }),
      Predicate([](idx_t id) { return id < 400 || id % 2000 == 0; }),
      Predicate([&](idx_t id) { return data.base[id][0] > 0.8F; }),
      Predicate([&](idx_t id) { return data.base[id][0] > 0 || id % 20 == 0; }),
      Predicate([](idx_t id) { return id % 100 == 0; })};
  for (const bool learning : {false, true}) {
    adaptive(index).learning = learning;
    for (size_t i = 0; i < filters.size(); ++i) {
      const Labels found = search(*index, data.queries, 10, at(0.9F, &filters[i])).labels;
      EXPECT_TRUE(reaches(filtered_recalls(data, filters[i], found), 0.9)) << i << " " << learning;
    }
  }
}

TEST(Filter, ExcludingEachQuerysBestAnswersStillMeetsTheTarget) {
  const Data data = mixture(30'000, 32);
  const IndexPtr index = build(data, "IVF128,APS0.9");
  const Labels best = search(*index, data.queries, 60, at(1)).labels;
  std::vector<double> recalls;
  for (size_t q = 0; q < data.queries.rows; ++q) {
    const faiss::IDSelectorBatch seen(50, best[q]);
    faiss::IDSelectorNot unseen(&seen);
    const Labels page = search(*index, data.queries.slice(q, 1), 10, at(0.9F, &unseen)).labels;
    const auto right = [&](idx_t id) { return std::count(best[q] + 50, best[q] + 60, id) > 0; };
    recalls.push_back(static_cast<double>(std::ranges::count_if(page.values, right)) / 10);
  }
  EXPECT_TRUE(reaches(recalls, 0.9));
}

TEST(Filter, AcceptingAllChangesNothingInAnyParameterType) {
  const Data data = mixture();
  const IndexPtr index = build(data, "IVF128,APS0.99");
  adaptive(index).learning = false;
  const Answer unfiltered = search(*index, data.queries, 10);
  faiss::IDSelectorAll all;
  faiss::SearchParameters base;
  faiss::SearchParametersIVF ivf;
  SearchParametersAPS ours;
  for (faiss::SearchParameters* params :
       std::array<faiss::SearchParameters*, 3>{&base, &ivf, &ours}) {
    params->sel = &all;
    EXPECT_EQ(search(*index, data.queries, 10, params), unfiltered);
  }
}

TEST(Filter, EveryKindOfSelectorGivesTheSameAnswer) {
  const Data data = mixture(10'000, 16, 100);
  for (const char* description : {"IVF64,APS", "IDMap,IVF64,APS"}) {
    const IndexPtr index = build(data, description);
    adaptive(index).learning = false;
    const std::vector<idx_t> ids = ids_from(800, 1600);
    std::vector<uint8_t> bits(300, 0xff);
    std::fill_n(bits.begin(), 100, 0);
    faiss::IDSelectorRange range(800, 2400, true);
    faiss::IDSelectorArray array(ids.size(), ids.data());
    faiss::IDSelectorBatch batch(ids.size(), ids.data());
    faiss::IDSelectorBitmap bitmap(bits.size(), bits.data());
    faiss::IDSelectorAnd both(&range, &batch);
    const Answer expected = search(*index, data.queries, 10, at(0.9F, &both));
    for (faiss::IDSelector* selector :
         std::array<faiss::IDSelector*, 4>{&range, &array, &batch, &bitmap}) {
      EXPECT_EQ(search(*index, data.queries, 10, at(0.9F, selector)), expected);
    }
    EXPECT_EQ(cli::mean(filtered_recalls(data, range,
                                         search(*index, data.queries, 10, at(1, &range)).labels)),
              1);
  }
}

TEST(Filter, AnExceptionFromASelectorReachesTheCaller) {
  const Data data = mixture(5000, 16);
  const IndexPtr index = build(data, "IVF32,APS");
  Predicate broken([](idx_t) -> bool { throw std::runtime_error("mine"); });
  EXPECT_EQ(error_of([&] { search(*index, data.queries, 10, at(0.9F, &broken)); }), "mine");
  EXPECT_TRUE(reaches(data.truth(10).recalls(search(*index, data.queries, 10).labels), 0.95));
}

// Checks a range search against brute force, by the mean over queries and over all answers pooled.
void expect_range_recall(const faiss::Index& index, const Data& data, double key,
                         faiss::IDSelector* selector) {
  const Truth truth = data.truth(1);
  const SearchParametersAPS params = at(0.9F, selector);
  faiss::RangeSearchResult result(data.queries.rows);
  const auto radius = static_cast<float>(data.metric == faiss::METRIC_L2 ? key : -key);
  index.range_search(data.queries.n(), data.queries[0], radius, &result, &params);
  std::vector<double> recalls;
  double all = 0;
  for (size_t q = 0; q < data.queries.rows; ++q) {
    const auto inside = [&](idx_t id, double slack) {
      return (selector == nullptr || selector->is_member(id)) && truth.key(q, id) < key + slack;
    };
    const auto found =
        std::span(result.labels + result.lims[q], result.labels + result.lims[q + 1]);
    ASSERT_TRUE(std::ranges::all_of(found, [&](idx_t id) { return inside(id, 1e-4); }));
    const auto wanted = static_cast<double>(std::ranges::count_if(
        std::views::iota(0, data.base.n()), [&](idx_t id) { return inside(id, 0); }));
    if (wanted > 0) recalls.push_back(static_cast<double>(found.size()) / wanted);
    all += wanted;
  }
  EXPECT_TRUE(reaches(recalls, 0.9)) << key;
  EXPECT_GT(static_cast<double>(result.lims[data.queries.rows]), 0.89 * all) << key;
  EXPECT_LT(statistics(&index).lists_per_query, 100);
}

TEST(RangeSearch, MeetsTheTargetAtEveryRadius) {
  for (const auto metric : {faiss::METRIC_L2, faiss::METRIC_INNER_PRODUCT}) {
    Data data = mixture(20'000, 32);
    data.metric = metric;
    const IndexPtr index = build(data);
    const Truth truth = data.truth(1000);
    for (const auto& [nth, share] : {std::pair{0, 0.2}, {9, 0.5}, {999, 0.5}}) {
      std::vector<double> keys(data.queries.rows);
      for (size_t q = 0; q < keys.size(); ++q) keys[q] = truth.nth_key(q, nth);
      expect_range_recall(*index, data, cli::percentile(keys, share), nullptr);
      faiss::IDSelectorRange tenth(0, 2000);
      if (nth == 999) expect_range_recall(*index, data, cli::percentile(keys, share), &tenth);
    }
  }
}

TEST(RangeSearch, ExtremeRadiiGiveNothingOrEverything) {
  const Data data = mixture(2000, 16, 2);
  const IndexPtr index = build(data, "IDMap,IVF16,APS");
  const SearchParametersAPS params;
  for (const auto& [radius, count] :
       {std::pair{-INFINITY, 0}, {0.0F, 0}, {1e30F, 4000}, {INFINITY, 4000}}) {
    faiss::RangeSearchResult result(2);
    index->range_search(2, data.queries[0], radius, &result, &params);
    EXPECT_EQ(result.lims[2], count) << radius;
  }
  adaptive(index).adaptive = false;
  faiss::RangeSearchResult stock(2);
  index->range_search(2, data.queries[0], INFINITY, &stock, &params);
  EXPECT_GT(stock.lims[2], 0);
}

TEST(Search, ReconstructsWhatItFinds) {
  const Data data = mixture(5000, 16);
  const IndexPtr index = build(data, "IVF32,APS");
  faiss::IDSelectorRange selector(0, 2500);
  const SearchParametersAPS params = at(0.95F, &selector);
  Answer answer{{data.queries.rows, 10}, {data.queries.rows, 10}};
  Vectors stored(answer.labels.values.size(), 16);
  index->search_and_reconstruct(data.queries.n(), data.queries[0], 10, answer.distances[0],
                                answer.labels[0], stored[0], &params);
  EXPECT_TRUE(reaches(filtered_recalls(data, selector, answer.labels), 0.95));
  for (size_t i = 0; i < stored.rows; ++i)
    ASSERT_TRUE(std::equal(stored[i], stored[i + 1], data.base[answer.labels.values[i]]));
}

TEST(Search, AWorkCapIsObeyedAndReported) {
  const Data data = mixture();
  const IndexPtr index = build(data);
  for (const auto& [target, cap] : {std::pair{0.95F, 1500}, {1.0F, 1500}, {0.95F, 100}}) {
    SearchParametersAPS params = at(target);
    const Answer free = search(*index, data.queries.slice(0, 100), 10, params);
    params.max_codes = cap;
    const Answer capped = search(*index, data.queries.slice(0, 100), 10, params);
    for (size_t q = 0; q < 100; ++q) {
      ASSERT_EQ(capped.stats[q].vectors_read, std::min<size_t>(cap, free.stats[q].vectors_read));
      ASSERT_EQ(capped.stats[q].status == QueryStatus::capped,
                free.stats[q].vectors_read > static_cast<size_t>(cap));
    }
  }
  EXPECT_GT(statistics(index.get()).capped, 200);
}

TEST(Search, ConfidenceIsTheShareOfQueriesThatReachTheTarget) {
  const Data data = mixture(30'000, 32, 2000);
  const IndexPtr index = build(data);
  const Truth truth = data.truth(100);
  for (const size_t k : {10, 20, 100}) {
    SearchParametersAPS params = at(0.9F);
    params.confidence = 0.9F;
    std::vector<double> reached = warm_recalls(*index, data.queries, truth, k, params);
    for (double& recall : reached) recall = recall > 0.9 - 1e-9 ? 1 : 0;
    EXPECT_TRUE(reaches(reached, 0.9)) << k;
    EXPECT_LE(cli::mean(reached), 0.94) << k;
  }
  adaptive(index).confidence = 90;
  EXPECT_THAT(error_of([&] { search(*index, data.queries, 1); }), testing::HasSubstr("[0, 1)"));
}

}  // namespace
}  // namespace faiss_aps::test
