// What maintenance does to lists, and that the promise holds while it does.
#include <faiss/IndexHNSW.h>
#include <malloc.h>

#include <random>

#include "faiss_ext/index/core.h"
#include "faiss_ext/validation.h"
#include "maintenance/cost_model.h"
#include "tests/maintained.h"

namespace faiss_aps::test {
namespace {

using testing::HasSubstr;

TEST(CostModel, TheWorkedExampleSplitsOnlyBelowAlpha0509) {
  const LatencyTable latency{{{250, 550}, {500, 1200}}, 60};
  const auto delta = [&](double alpha) {
    return maintenance::split_delta(latency, {500, 0.1}, 2, alpha);
  };
  EXPECT_NEAR(delta(0.9), -60 + 110 * 0.9, 1e-9);
  EXPECT_LT(delta(0.509), -4);
  EXPECT_GT(delta(0.510), -4);
  EXPECT_NEAR(maintenance::alpha_of(latency, 500, 2, 0.7 * 1100 / 1200), 0.7, 1e-9);
  const std::array receivers{maintenance::Receiver{{250, 0.2}, {250, 0.05}}};
  EXPECT_NEAR(maintenance::merge_delta(latency, {250, 0.1}, receivers),
              -60 - 55 + 0.25 * 1200 - 110, 1e-9);
}

TEST(Maintenance, StartsEmptyAndMeetsTheTargetAtEverySize) {
  const Data all = mixture(100'000, 64);
  const IndexPtr index = make_maintained(64, "Maintain,IVF,APS0.9");
  EXPECT_TRUE(index->is_trained);
  EXPECT_EQ(search(*index, all.queries, 10).labels[0][0], -1);
  for (const idx_t size : {5, 500, 5000, 100'000}) {
    while (index->ntotal < size)
      index->add(std::min<idx_t>(500, size - index->ntotal), all.base[index->ntotal]);
    const Data so_far{all.base.slice(0, size), all.queries};
    const auto recalls = so_far.truth(10).recalls(search(*index, all.queries, 10).labels);
    EXPECT_TRUE(size <= 500 ? testing::AssertionResult(cli::mean(recalls) == 1)
                            : reaches(recalls, 0.9))
        << size;
  }
  EXPECT_GT(statistics(index.get()).list_health.lists, 100);
  // Those 1,000 queries were searched with caution. The next are confirmed.
  const Answer confirmed = search(*index, all.queries, 10, SearchParametersAPS());
  EXPECT_TRUE(keeps_promise(all.truth(10).recalls(confirmed.labels), 0.9));
  EXPECT_LT(confirmed.mean_vectors_read(), 3000);
}

// The usual data, then half as much again in one tight blob, which half of the queries go to.
Data with_blob() {
  Data data = mixture(60'000);
  for (const auto& [rows, first] : {std::pair{&data.base, 40'000}, {&data.queries, 500}}) {
    for (size_t i = first * 32; i < rows->values.size(); ++i)
      rows->values[i] = rows->values[i] / 20 + data.base[0][i % 32];
  }
  return data;
}

IndexPtr neglected(const Data& data) {
  IndexPtr index = make_maintained(32, "Maintain,IVF128,APS0.9", {.on_writes = false});
  index->add(40'000, data.base[0]);
  index->add(20'000, data.base[40'000]);
  return index;
}

double p99_work(const Answer& answer) {
  std::vector<double> work;
  work.reserve(answer.stats.size());
  for (const QueryStats& query : answer.stats)
    work.push_back(static_cast<double>(query.vectors_read));
  return cli::percentile(work, 0.99);
}

TEST(Maintenance, AHugeListIsSplitToNearARebuild) {
  const Data data = with_blob();
  const Truth truth = data.truth(10);
  const IndexPtr index = neglected(data);
  EXPECT_TRUE(reaches(truth.recalls(search(*index, data.queries, 10).labels), 0.9));
  EXPECT_GT(statistics(index.get()).list_health.max, 10'000);
  EXPECT_TRUE(maintain(index.get()).finished);
  const Answer after = search(*index, data.queries, 10, SearchParametersAPS());
  EXPECT_TRUE(reaches(truth.recalls(after.labels), 0.9));
  const ListHealth health = statistics(index.get()).list_health;
  EXPECT_LE(health.max, 4 * health.mean);
  EXPECT_LT(p99_work(after), 2 * p99_work(search(*build(data, "IVF192,APS0.9"), data.queries, 10,
                                                 SearchParametersAPS())));
}

TEST(Maintenance, ActsWithoutHistoryCountsBatchesAsSingleQueriesAndSaysWhy) {
  const Data data = with_blob();
  const IndexPtr unasked = neglected(data);
  const std::vector<uint8_t> before = saved(*unasked);
  const MaintenanceReport planned = maintain(unasked.get(), {.dry_run = true});
  EXPECT_GT(planned.splits, 0);
  EXPECT_THAT(planned.summary,
              testing::AllOf(HasSubstr("Would have"), HasSubstr("no query history")));
  EXPECT_THAT(planned.actions.at(0).reason, HasSubstr("alpha"));
  EXPECT_FALSE(maintain(unasked.get(), {.seconds = 0}).finished);
  EXPECT_EQ(saved(*unasked), before);

  const IndexPtr batched = loaded(before);
  const IndexPtr singly = loaded(before);
  adaptive(batched).max_threads = 1;
  search(*batched, data.queries.slice(450, 100), 10);
  for (size_t q = 450; q < 550; ++q) search(*singly, data.queries.slice(q, 1), 10);
  const MaintenanceReport of_batch = maintain(batched.get());
  EXPECT_EQ(of_batch.queries_seen, 100);
  EXPECT_EQ(maintain(singly.get()).summary, of_batch.summary);

  EXPECT_GT(maintain(unasked.get()).splits, 0);
  EXPECT_LT(statistics(unasked.get()).list_health.max, 2000);
  EXPECT_THAT(maintain(unasked.get()).summary, HasSubstr("Nothing to do"));
}

TEST(Maintenance, SettlesUnderSteadyQueriesAndOnDataThatCannotBeSplit) {
  Data data = mixture(30'000);
  for (size_t row = 15'000; row < 30'000; ++row) std::copy_n(data.base[0], 32, data.base[row]);
  const IndexPtr index = make_maintained(32, "Maintain,IVF64,APS");
  index->add(data.base.n(), data.base[0]);
  size_t late_actions = 0;
  for (int pass = 0; pass < 24; ++pass) {
    search(*index, data.queries, 10);
    const MaintenanceReport report = maintain(index.get());
    ASSERT_TRUE(report.finished);
    if (pass >= 16) late_actions += report.splits + report.merges + report.refinements;
  }
  EXPECT_EQ(late_actions, 0);
  EXPECT_TRUE(reaches(data.truth(10).recalls(search(*index, data.queries, 10).labels), 0.95));
}

// The time that the scheduler's own latency table gives these searches.
double modelled_micros(const faiss::Index& index, const Vectors& queries) {
  double sum = 0;
  for (const QueryStats& query : search(index, queries, 10, SearchParametersAPS()).stats) {
    sum += static_cast<double>(query.lists) *
           fixed_latency().at(static_cast<double>(query.vectors_read) /
                              static_cast<double>(query.lists));
  }
  return sum;
}

TEST(Maintenance, FollowsDriftIntoUnseenRegions) {
  const Mixture source(32);
  for (const std::string description : {"APS0.9", "PQ8np,APS0.9,Rerank"}) {
    Data data{source.draw(5000, 1, 0, 20)};
    const IndexPtr index = make_maintained(32, "Maintain,IVF64," + description);
    index->add(5000, data.base[0]);
    for (size_t round = 1; round <= 12; ++round) {
      const size_t blob = 5 + 15 * round;
      const Vectors fresh = source.draw(5000, round, blob, blob + 15);
      index->add(5000, fresh[0]);
      data.base.values.insert(data.base.values.end(), fresh.values.begin(), fresh.values.end());
      data.base.rows += 5000;
      const auto oldest = static_cast<idx_t>(2500 * round);
      EXPECT_EQ(index->remove_ids(faiss::IDSelectorRange(0, oldest)), 2500);
      data.queries = source.draw(1000, 100 + round, blob, blob + 15);
      const Labels found = search(*index, data.queries, 10).labels;
      EXPECT_TRUE(reaches(
          filtered_recalls(data, faiss::IDSelectorRange(oldest, data.base.n()), found), 0.9))
          << description << round;
    }
    EXPECT_GT(statistics(index.get()).list_health.lists, 64);
    const IndexPtr rebuilt = build({data.base.slice(30'000, 35'000)}, "IVF128," + description);
    calibrate(rebuilt.get(), data.queries.n(), data.queries[0]);  // for equal recall
    EXPECT_LT(modelled_micros(*index, data.queries), 1.3 * modelled_micros(*rebuilt, data.queries));
  }
}

TEST(Maintenance, TooFewTrainingVectorsStartSmallAndGrow) {
  const Data data = mixture();
  const Truth truth = data.truth(10);
  for (const char* description : {"Maintain,IVF4096,APS", "Maintain,IVF4096,PQ16np,APS"}) {
    for (const idx_t trained_on : {1, 255, 5000}) {
      IndexPtr index = make_maintained(32, description);
      index->train(trained_on, data.base[0]);
      for (size_t first = 0; first < 30'000; first += 3000) {
        index->add(3000, data.base[first]);
        if (first == 0) index = loaded(saved(*index));
      }
      EXPECT_TRUE(reaches(truth.recalls(search(*index, data.queries, 10).labels),
                          get_recall_target(index.get())))
          << description << trained_on;
      EXPECT_GT(get_recall_target(index.get()), 0.7);
      EXPECT_GT(statistics(index.get()).list_health.lists, 30);
    }
  }
}

TEST(Maintenance, AStockIndexKeepsItsRecallAsItsListsShrink) {
  const Data data = mixture(40'000);
  const IndexPtr stock = build(data, "IVF16_HNSW8,Flat");
  auto& ivf = dynamic_cast<faiss::IndexIVF&>(*stock);
  ivf.nprobe = 6;
  const Truth truth = data.truth(10);
  const double before = cli::mean(truth.recalls(search(ivf, data.queries, 10).labels));
  {
    IndexMaintained index(&ivf);
    index.set_maintenance_options({.latency = fixed_latency()});
    EXPECT_GT(index.maintain().lists_after, 50);
    EXPECT_GE(cli::mean(truth.recalls(search(index, data.queries, 10).labels)), before);
  }
  EXPECT_NE(dynamic_cast<faiss::IndexHNSW*>(ivf.quantizer), nullptr);
  EXPECT_TRUE(reaches(truth.recalls(search(ivf, data.queries, 10).labels), before));
}

TEST(Maintenance, TrainingSurvivesAnEmptySpellAndReachesThroughATransform) {
  const Data data = mixture(10'000, 32, 1);
  const IndexPtr index(faiss_aps::index_factory(32, "Maintain,L2norm,IVF64,SQ4"));
  index->train(data.base.n(), data.base[0]);
  const faiss::IndexIVF& ivf = adaptive(index).ivf();
  ASSERT_TRUE(ivf.is_trained);
  Vectors trained(64, 32);
  ivf.quantizer->reconstruct_n(0, 64, trained[0]);
  index->add(3000, Mixture(32).draw(3000, 5, 0, 2)[0]);
  maintain(index.get());
  EXPECT_THAT(search(*ivf.quantizer, trained, 1).distances.values,
              testing::Each(testing::Lt(1e-5)));
}

TEST(Maintenance, AnNprobeChosenForManyListsDoesNotMakeAYoungIndexExhaustive) {
  const Data data = mixture(20'000, 32, 1);
  for (const char* description : {"Maintain,IVF4096,APS", "Maintain,IVF,APS"}) {
    const IndexPtr index = make_maintained(32, description);
    adaptive(index).ivf().nprobe = 8;
    for (size_t first = 0; first < 20'000; first += 250) index->add(250, data.base[first]);
    EXPECT_EQ(adaptive(index).ivf().nprobe, 8);
    EXPECT_GT(adaptive(index).ivf().nlist, 16);
    index->remove_ids(faiss::IDSelectorAll());
    EXPECT_LT(statistics(index.get()).bytes.lists, 20'000);
  }
}

size_t heap_in_use() { return mallinfo2().uordblks + mallinfo2().hblkhd; }

TEST(Maintenance, MemoryIsReportedRightAndReturnedAfterDeletes) {
  const Data data = mixture(13'000, 128, 1);
  const std::vector<uint8_t> file = saved(*build(data, "IVF1024,PQ32np,APS"));
  const size_t before = heap_in_use();
  const IndexPtr small = loaded(file);
  const auto used = static_cast<double>(heap_in_use() - before);
  EXPECT_NEAR(statistics(small.get()).bytes.total(), used, 0.2 * used);

  const Data large = mixture(100'000, 64);
  const IndexPtr index = make_maintained(64, "Maintain,IVF,APS");
  index->add(large.base.n(), large.base[0]);
  const Statistics full = statistics(index.get());
  index->remove_ids(faiss::IDSelectorRange(10'000, 100'000));
  maintain(index.get());
  EXPECT_LT(statistics(index.get()).bytes.total(), full.bytes.total() / 4);
  EXPECT_LT(statistics(index.get()).list_health.lists, full.list_health.lists * 2 / 3);
  EXPECT_TRUE(reaches(filtered_recalls(large, faiss::IDSelectorRange(0, 10'000),
                                       search(*index, large.queries, 10).labels),
                      0.95));
}

TEST(Maintenance, AProfileIsMadeSavedAndUsable) {
  const IndexPtr index = build(mixture(20'000), "Maintain,IVF8,APS");
  maintain(index.get());
  const LatencyTable table = maintained(index).latency_table().value_or(LatencyTable());
  EXPECT_NO_THROW(check_options({.latency = table}));
  EXPECT_EQ(maintained(loaded(saved(*index))).latency_table().value_or(LatencyTable()).per_list,
            table.per_list);
  EXPECT_THAT(
      error_of([&] { maintained(index).set_maintenance_options({.latency = LatencyTable()}); }),
      HasSubstr("two or more"));
}

TEST(Maintenance, WhatCannotWorkIsRefusedAtOnce) {
  const auto error = [](const char* description) {
    return error_of([&] { delete faiss_aps::index_factory(16, description); });
  };
  EXPECT_THAT(error("Maintain,IVF8,FlatDedup"), HasSubstr("Dedup"));
  EXPECT_THAT(error("Maintain,IVF8,PQ4+4"), HasSubstr("IndexIVFPQR"));
  EXPECT_THAT(error("Maintain,IMI2x2,Flat"), HasSubstr("coarse quantizer"));
  EXPECT_THAT(error("Maintain,HNSW8"), HasSubstr("not an IVF"));
  EXPECT_THAT(error("IVF,APS"), HasSubstr("Maintain"));
  const IndexPtr plain = build(mixture(1000), "IVF8,APS");
  EXPECT_THAT(error_of([&] { maintain(plain.get()); }), HasSubstr("not maintained"));
}

TEST(Maintenance, ListsThatASplitLeavesAloneKeepTheirSketches) {
  const Data data = mixture(20'000, 32, 1);
  const IndexPtr index = make_maintained(32, "Maintain,IVF64,APS", {.on_writes = false});
  index->add(data.base.n(), data.base[0]);
  const Vectors clump = Mixture(32).draw(3000, 2, 0, 1);
  index->add(clump.n(), clump[0]);
  ASSERT_GT(maintain(index.get()).splits, 0);
  const ListStore& store = adaptive(index).core().storage.store();
  for (size_t list = 0; list < store.centroids().size(); ++list)
    ASSERT_TRUE(store.is_current(store.open(list))) << list;
}

}  // namespace
}  // namespace faiss_aps::test
