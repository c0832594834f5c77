// Queries unlike the stored vectors, live audits, and statistics.
#include <faiss/impl/IDSelector.h>

#include <random>
#include <thread>

#include "faiss_ext/search/audit_queue.h"
#include "tests/maintained.h"

namespace faiss_aps::test {
namespace {

// Unit vectors, and queries that share a large offset and have noise outside the data's subspace.
class Audits : public testing::Test {
 protected:
  Audits() {
    normalise(usual_.base);
    normalise(usual_.queries);
    odd_ = usual_;
    std::mt19937 random;
    std::normal_distribution<float> normal(0, 0.15F);
    std::vector<float> offset(64);
    for (float& v : offset) v = normal(random);
    for (size_t i = 0; i < odd_.queries.values.size(); ++i)
      odd_.queries.values[i] += offset[i % 64] + normal(random);
    normalise(odd_.queries);
    index_ = build(usual_, "IVF128,APS0.9");
  }

  // Recalls from the 1,000th query on.
  std::vector<double> settled_recalls(const Data& data) {
    const std::vector<double> all =
        data.truth(10).recalls(search(*index_, data.queries, 10).labels);
    return {all.begin() + 1000, all.end()};
  }

  size_t audits() const { return statistics(index_.get()).audits; }

  Data usual_ = mixture(30'000, 64, 2500);
  Data odd_;
  IndexPtr index_;
};

TEST_F(Audits, FollowASwitchOfQueriesAndTheSwitchBack) {
  warm(*index_, usual_.queries, 10);
  const size_t start = audits();
  EXPECT_TRUE(keeps_promise(settled_recalls(usual_), 0.9));
  EXPECT_LT(audits() - start, 50);
  EXPECT_TRUE(keeps_promise(settled_recalls(odd_), 0.9));
  const size_t learning = audits();
  EXPECT_GT(learning - start, 200);
  EXPECT_TRUE(keeps_promise(settled_recalls(odd_), 0.9));
  EXPECT_LE(audits(), learning + 10);  // one in 251
  EXPECT_TRUE(keeps_promise(settled_recalls(usual_), 0.9));
}

TEST_F(Audits, SampleQueriesWorkAtOnce) {
  adaptive(index_).learning = false;
  calibrate(index_.get(), 500, odd_.queries[0]);
  EXPECT_TRUE(keeps_promise(settled_recalls(odd_), 0.9));
  EXPECT_EQ(audits(), 0);
  EXPECT_THAT(error_of([&] { calibrate(index_.get(), 3, odd_.queries[0]); }),
              testing::HasSubstr("at least 50"));
}

TEST_F(Audits, WhatWasLearnedIsSavedAndCanBeFrozen) {
  settled_recalls(odd_);
  adaptive(index_).learning = false;
  const Answer frozen = search(*index_, odd_.queries, 10);
  search(*index_, usual_.queries, 10);
  EXPECT_EQ(search(*index_, odd_.queries, 10), frozen);
  EXPECT_EQ(search(*loaded(saved(*index_)), odd_.queries, 10), frozen);
}

TEST_F(Audits, AreSafeAmongConcurrentSearches) {
  {
    std::vector<std::jthread> threads(4);
    for (size_t t = 0; t < threads.size(); ++t) {
      threads[t] = std::jthread([&, t] {
        for (size_t q = t; q < 1500; q += 4) search(*index_, odd_.queries.slice(q, 1), 10);
        statistics(index_.get());
      });
    }
  }
  EXPECT_EQ(statistics(index_.get()).queries, 1500);
  EXPECT_TRUE(keeps_promise(settled_recalls(odd_), 0.9));
}

// The audits that these queries made themselves.
size_t audits_by_callers(const faiss::Index& index, const Vectors& queries,
                         const SearchParametersAPS& params = {}) {
  return std::ranges::count_if(search(index, queries, 10, params).stats, [](const QueryStats& one) {
    return one.audited_recall.has_value();
  });
}

TEST_F(Audits, RoutineOnesMoveToTheBackgroundWorker) {
  index_ = make_maintained(64, "Maintain,IVF128,APS0.9", {.policy = MaintenancePolicy::none});
  index_->add(usual_.base.n(), usual_.base[0]);
  maintained(index_).maintain();
  maintained(index_).set_background(true);
  pause_background();
  EXPECT_GE(audits_by_callers(*index_, usual_.queries.slice(0, 1000)), 200);  // cautious ones
  const Statistics before = statistics(index_.get());
  EXPECT_TRUE(before.confirmed);
  EXPECT_EQ(audits_by_callers(*index_, usual_.queries), 0);
  EXPECT_EQ(audits(), before.audits);
  // The queue fills up, and callers take over.
  EXPECT_GT(audits_by_callers(*index_, usual_.queries), 0);
  const size_t by_callers = audits();
  resume_background();

  while (audits() < by_callers + AuditQueue::kCapacity) std::this_thread::yield();
  const Statistics after = statistics(index_.get());
  EXPECT_EQ(after.queries, before.queries + 2 * usual_.queries.n());
  EXPECT_EQ(after.audited.queries - before.audited.queries, after.audits - before.audits);
  EXPECT_EQ(audits_by_callers(*index_, usual_.queries), 0);
  EXPECT_TRUE(keeps_promise(settled_recalls(usual_), 0.9));

  faiss::IDSelectorRange half(0, 15'000);
  warm(*index_, usual_.queries, 10, at(0.9F, &half));
  EXPECT_GT(audits_by_callers(*index_, usual_.queries, at(0.9F, &half)), 0);
  maintained(index_).set_background(false);
  EXPECT_GT(audits_by_callers(*index_, usual_.queries), 0);
}

TEST_F(Audits, QueriesThatNeverSettleCannotCauseEndlessAudits) {
  const auto alternate = [&] {
    for (size_t first = 0; first < 2500; first += 250) {
      for (const Data* data : {&usual_, &odd_})
        search(*index_, data->queries.slice(first, 250), 10);
    }
  };
  for (int round = 0; round < 4; ++round) alternate();
  const size_t before = audits();
  alternate();
  EXPECT_LT(audits() - before, 100);
}

TEST_F(Audits, StatisticsShowEstimateAndMeasurementTogether) {
  const Truth truth = odd_.truth(10);
  Answer answer = search(*index_, odd_.queries, 10, SearchParametersAPS());
  std::vector<double> recalls = truth.recalls(answer.labels);
  std::vector<double> errors;
  for (size_t q = 0; q < recalls.size(); ++q) {
    if (answer.stats[q].audited_recall)
      errors.push_back(*answer.stats[q].audited_recall - recalls[q]);
  }
  EXPECT_NEAR(cli::mean(errors), 0, 0.002);
  EXPECT_EQ(audits(), errors.size());

  answer = search(*index_, odd_.queries, 10, SearchParametersAPS());
  recalls = truth.recalls(answer.labels);
  const Statistics stats = statistics(index_.get());
  EXPECT_EQ(stats.recall_target, 0.9F);
  EXPECT_NEAR(stats.audited.mean, cli::mean(recalls), 0.025);
  EXPECT_NEAR(stats.audited.high - stats.audited.low, 0.02, 0.01);
  EXPECT_NEAR(stats.audited.p10, cli::percentile(recalls, 0.1), 0.11);
  EXPECT_NEAR(stats.estimated_recall, cli::mean(recalls), 0.05);
  EXPECT_NEAR(stats.vectors_per_query, answer.mean_vectors_read(),
              0.2 * answer.mean_vectors_read());
  EXPECT_DOUBLE_EQ(stats.list_health.mean, 30'000.0 / 128);
  EXPECT_LT(stats.list_health.p50, stats.list_health.p99);
  EXPECT_LE(stats.list_health.p99, stats.list_health.max);
  EXPECT_NEAR(stats.bytes.lists, 30'000 * 264, 20'000);
  EXPECT_NEAR(stats.bytes.sketch, 30'000 * 14, 30'000);
}

}  // namespace
}  // namespace faiss_aps::test
