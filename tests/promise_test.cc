// The recall promise, for queries like the stored vectors.
#include <faiss/IndexFlat.h>
#include <faiss/IndexShards.h>
#include <faiss/IndexShardsIVF.h>
#include <faiss/clone_index.h>

#include <cmath>
#include <thread>

#include "tests/support.h"

namespace faiss_aps::test {
namespace {

using testing::HasSubstr;

TEST(Promise, DefaultAndNamedTargetsAreMet) {
  const Data data = mixture(100'000, 64, 2000);
  const IndexPtr index = build(data, "IVF256,APS");
  const Truth truth = data.truth(100);
  EXPECT_EQ(get_recall_target(index.get()), 0.95F);
  EXPECT_TRUE(keeps_promise(warm_recalls(*index, data.queries, truth), 0.95));
  for (const float target : {0.8F, 0.95F, 0.99F}) {
    set_recall_target(index.get(), target);
    for (const size_t k : {1, 10, 100}) {
      EXPECT_TRUE(keeps_promise(warm_recalls(*index, data.queries, truth, k), target)) << k;
    }
  }
  const MemoryUse bytes = statistics(index.get()).bytes;
  EXPECT_LT(bytes.total(), 1.08 * (bytes.lists + bytes.quantizers));
}

TEST(Promise, HoldsWithDetailsAndWithinTheMemoryLimit) {
  for (const auto metric : {faiss::METRIC_L2, faiss::METRIC_INNER_PRODUCT}) {
    Data data = mixture(60'000, 128);
    data.metric = metric;
    const IndexPtr index = build(data, "IVF256,APS");
    const Truth truth = data.truth(100);
    for (const float target : {0.8F, 0.99F}) {
      for (const size_t k : {10, 100}) {
        EXPECT_TRUE(keeps_promise(warm_recalls(*index, data.queries, truth, k, at(target)), target))
            << metric << " " << k;
      }
    }
    const MemoryUse bytes = statistics(index.get()).bytes;
    EXPECT_GT(bytes.sketch, 0.05 * bytes.lists);
    EXPECT_LT(bytes.total(), 1.08 * (bytes.lists + bytes.quantizers));
  }
}

TEST(Promise, HoldsBetweenAndBeyondTheCalibratedK) {
  const Data data = mixture(30'000, 32, 500);
  const IndexPtr index = build(data);
  const Truth truth = data.truth(3000);
  for (const size_t k : {2, 5, 17, 55, 600}) {
    EXPECT_TRUE(keeps_promise(warm_recalls(*index, data.queries, truth, k, at(0.9F)), 0.9)) << k;
  }
  EXPECT_TRUE(reaches(truth.recalls(search(*index, data.queries, 3000, at(0.9F)).labels), 0.9));
}

TEST(Promise, TargetOneIsExactAndSoIsNprobeOfNlist) {
  const Data data = mixture(5000, 20, 100);
  const IndexPtr index = build(data, "IVF32,APS");
  const Truth truth = data.truth(100);
  for (const size_t k : {1, 10, 100}) {
    EXPECT_EQ(cli::mean(truth.recalls(search(*index, data.queries, k, at(1)).labels)), 1);
  }
  adaptive(index).ivf().nprobe = 32;
  const Answer answer = search(*index, data.queries, 10, at(0.5F));
  for (size_t q = 0; q < data.queries.rows; ++q) {
    for (size_t i = 0; i < 10; ++i) ASSERT_NEAR(answer.distances[q][i], truth.nth_key(q, i), 1e-4);
  }
}

TEST(Promise, BadTargetsAreRefusedWithTheRange) {
  const Data data = mixture(2000, 16, 1);
  const IndexPtr index = build(data, "IVF16,APS");
  for (const float target : {0.0F, -1.0F, 1.5F, 95.0F, NAN}) {
    EXPECT_THAT(error_of([&] { set_recall_target(index.get(), target); }), HasSubstr("(0, 1]"));
    EXPECT_THAT(error_of([&] { search(*index, data.queries, 1, at(target)); }),
                HasSubstr("(0, 1]"));
  }
  EXPECT_EQ(get_recall_target(index.get()), 0.95F);
}

TEST(Promise, HoldsForInnerProductWithUnequalLengths) {
  Data data = mixture();
  data.metric = faiss::METRIC_INNER_PRODUCT;
  for (size_t i = 0; i < data.base.values.size(); ++i)
    data.base.values[i] *= 1 + static_cast<float>(i / 32 % 5) / 4;
  const Truth truth = data.truth(10);
  const IndexPtr index = build(data);
  warm(*index, data.queries, 10);
  const Answer answer = search(*index, data.queries, 10);
  EXPECT_TRUE(keeps_promise(truth.recalls(answer.labels), 0.95));
  EXPECT_NEAR(answer.distances[0][0], -truth.key(0, answer.labels[0][0]), 1e-4);
}

TEST(Promise, HoldsInAnyDimensionAtAnyScaleAndOffset) {
  for (const auto& [d, scale, offset] : {std::tuple{1, 1.0F, 0.0F},
                                         {3, 1e12F, 0.0F},
                                         {17, 1e-12F, 0.0F},
                                         {65, 1.0F, 5000.0F},
                                         {1000, 1.0F, 0.0F}}) {
    Data data = mixture(6000, d, 500);
    for (Vectors* rows : {&data.base, &data.queries}) {
      for (float& v : rows->values) v = v * scale + offset;
    }
    EXPECT_TRUE(reaches(
        data.truth(10).recalls(search(*build(data, "IVF100,APS"), data.queries, 10).labels), 0.95))
        << d;
  }
}

TEST(Promise, HoldsWhenMostVectorsAreCopies) {
  Data data = mixture(20'000);
  for (size_t row = 2000; row < data.base.rows; ++row)
    std::copy_n(data.base[row % 700], 32, data.base[row]);
  EXPECT_TRUE(reaches(data.truth(10).recalls(search(*build(data), data.queries, 10).labels), 0.95));
}

TEST(Promise, HoldsWithOtherQuantizers) {
  const Data data = mixture();
  const Truth truth = data.truth(10);
  for (const char* description :
       {"IVF256_HNSW16,APS", "IMI2x4,APS", "IVF64(SQ8),APS", "IVF1,APS"}) {
    EXPECT_TRUE(
        reaches(truth.recalls(search(*build(data, description), data.queries, 10).labels), 0.95))
        << description;
  }
}

TEST(Promise, HoldsWhereAGraphRoutes) {
  // So many wide centroids that asking the quantizer is the shortcut.
  const Data data = mixture(12'000, 1040, 300);
  const IndexPtr index(faiss_aps::index_factory(1040, "IVF4096_HNSW8,APS"));
  adaptive(index).ivf().quantizer->add(4096, data.base[0]);
  index->train(data.base.n(), data.base[0]);
  index->add(data.base.n(), data.base[0]);
  EXPECT_TRUE(reaches(data.truth(10).recalls(search(*index, data.queries, 10).labels), 0.95));
}

TEST(Promise, FollowsAddsAndRemoves) {
  const Mixture source(32);
  Data data{source.draw(10'000, 1, 0, 50), source.draw(1000, 2, 50, 200)};
  const IndexPtr index = build(data, "IVF64,APS0.9");
  data.base = source.draw(30'000, 3, 50, 200);
  index->remove_ids(faiss::IDSelectorAll());
  for (size_t first = 0; first < 30'000; first += 3000) {
    index->add_with_ids(3000, data.base[first], ids_from(static_cast<idx_t>(first), 3000).data());
  }
  EXPECT_TRUE(keeps_promise(warm_recalls(*index, data.queries, data.truth(10)), 0.9));
  const faiss::IDSelectorRange left(0, 3000);
  index->remove_ids(faiss::IDSelectorNot(&left));
  warm(*index, data.queries, 10);
  EXPECT_TRUE(
      keeps_promise(filtered_recalls(data, left, search(*index, data.queries, 10).labels), 0.9));
}

TEST(Promise, TheSettingReachesWrappedIndexes) {
  const Data data = mixture(20'000, 64, 500);
  const IndexPtr left = build({data.base.slice(0, 10'000)}, "IVF64,APS");
  const IndexPtr right = build({data.base.slice(10'000, 10'000)}, "IVF64,APS");
  std::vector<IndexPtr> indexes;
  for (const char* wrapper : {"PCA32,", "RR64,", "IDMap,"})
    indexes.push_back(build(data, wrapper + std::string("IVF64,APS")));
  auto shards = std::make_unique<faiss::IndexShards>(64);
  shards->add_shard(left.get());
  shards->add_shard(right.get());
  indexes.push_back(std::move(shards));

  const Truth truth = data.truth(10);
  for (const IndexPtr& index : indexes) {
    const auto measure = [&](float target) {
      set_recall_target(index.get(), target);
      EXPECT_EQ(get_recall_target(index.get()), target);
      faiss::indexIVF_stats.reset();
      const double recall = cli::mean(truth.recalls(search(*index, data.queries, 10).labels));
      return std::pair(recall, faiss::indexIVF_stats.ndis);
    };
    const auto [low_recall, low_work] = measure(0.8F);
    const auto [high_recall, high_work] = measure(0.99F);
    EXPECT_GT(high_recall, low_recall + 0.05);
    EXPECT_GT(high_work, 2 * low_work);
  }
  EXPECT_THAT(statistics(indexes[0].get()).reference, HasSubstr("lossy"));
  EXPECT_EQ(statistics(indexes[1].get()).reference, "original vectors");
  faiss::IndexFlatL2 stock(64);
  EXPECT_THAT(error_of([&] { set_recall_target(&stock, 0.9F); }), HasSubstr("no recall target"));
}

TEST(Promise, StockPathsGetAnNprobeThatMeetsTheTarget) {
  const Data data = mixture();
  const IndexPtr index = build(data);
  const Truth truth = data.truth(100);
  for (const float target : {0.8F, 0.99F}) {
    set_recall_target(index.get(), target);
    const IndexPtr stock(faiss::clone_index(index.get()));
    EXPECT_LT(adaptive(index).ivf().nprobe, 64);
    EXPECT_TRUE(reaches(truth.recalls(search(*stock, data.queries, 100).labels), target));
  }
}

TEST(Promise, OurOwnNprobeNeverMakesASearchExhaustive) {
  const Data data = mixture(30'000, 32, 100);
  const IndexPtr index = build(data, "IVF512_HNSW4,APS0.995");
  warm(*index, data.queries, 10);
  EXPECT_LT(search(*index, data.queries, 10, SearchParametersAPS()).mean_vectors_read(), 10'000);
  set_recall_target(index.get(), 1);
  adaptive(index).recall_target = 0.8F;
  EXPECT_LT(search(*index, data.queries, 10, SearchParametersAPS()).mean_vectors_read(), 2000);
}

TEST(Promise, ShardsThatShareAQuantizerMeetTheTarget) {
  const Data data = mixture(20'000);
  const IndexPtr first(faiss_aps::index_factory(32, "IVF64,APS"));
  first->train(data.base.n(), data.base[0]);
  const IndexPtr second(faiss_aps::clone_index(first.get()));
  first->add(3000, data.base[0]);
  second->add_with_ids(17'000, data.base[3000], ids_from(3000, 17'000).data());
  faiss::IndexShardsIVF shards(adaptive(first).ivf().quantizer, 64, false, false);
  shards.add_shard(first.get());
  shards.add_shard(second.get());
  set_recall_target(&shards, 0.9F);
  EXPECT_TRUE(reaches(data.truth(10).recalls(search(shards, data.queries, 10).labels), 0.9));
}

TEST(Promise, AnNprobeThatTheUserSetsIsAFloorAndStays) {
  const Data data = mixture();
  const IndexPtr index = build(data);
  adaptive(index).ivf().nprobe = 50;
  set_recall_target(index.get(), 0.5F);
  for (const QueryStats& query : search(*index, data.queries, 10, SearchParametersAPS()).stats)
    ASSERT_GE(query.lists, 50);
  EXPECT_EQ(adaptive(index).ivf().nprobe, 50);
  adaptive(index).ivf().nprobe = 1;
  EXPECT_LT(search(*index, data.queries, 10, SearchParametersAPS()).mean_vectors_read(), 1000);
}

TEST(Promise, NotAdaptiveIsTheStockSearch) {
  const Data data = mixture(10'000);
  const IndexPtr stock = build(data, "IVF128,Flat");
  const IndexPtr ours(faiss_aps::index_factory(32, "IVF128,APS"));
  adaptive(ours).adaptive = false;
  ours->train(data.base.n(), data.base[0]);
  ours->add(data.base.n(), data.base[0]);
  EXPECT_EQ(search(*ours, data.queries, 10), search(*stock, data.queries, 10));
  adaptive(ours).ivf().nprobe = dynamic_cast<faiss::IndexIVF&>(*stock).nprobe = 3;
  const SearchParametersAPS unset;
  EXPECT_EQ(search(*ours, data.queries, 10, &unset), search(*stock, data.queries, 10));
  faiss::SearchParametersIVF params;
  params.nprobe = 5;
  params.max_codes = 300;
  EXPECT_EQ(search(*ours, data.queries, 10, &params), search(*stock, data.queries, 10, &params));

  // Its writes left the calibration to the first search that needs one.
  adaptive(ours).ivf().nprobe = 1;
  SearchParametersAPS with_target = at(0.9F);
  with_target.adaptive = true;
  EXPECT_TRUE(
      keeps_promise(warm_recalls(*ours, data.queries, data.truth(10), 10, with_target), 0.9));
}

TEST(Promise, ThreadsWithTheirOwnTargetsGetTheSingleThreadedAnswers) {
  const Data data = mixture(20'000, 32, 300);
  const IndexPtr index = build(data);
  adaptive(index).learning = false;
  const std::vector<float> targets{0.7F, 0.9F, 0.99F, 1};
  std::vector<Answer> answers(targets.size());
  {
    std::vector<std::jthread> threads;
    threads.reserve(targets.size());
    for (size_t i = 0; i < targets.size(); ++i) {
      threads.emplace_back(
          [&, i] { answers[i] = search(*index, data.queries, 10, at(targets[i])); });
    }
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    const Answer alone = search(*index, data.queries, 10, at(targets[i]));
    EXPECT_EQ(answers[i], alone);
    EXPECT_EQ(answers[i].mean_vectors_read(), alone.mean_vectors_read());
  }
}

TEST(Promise, ASingleQueryStartsNoThread) {
  const Data data = mixture(5000, 16, 100);
  const IndexPtr index = build(data, "IVF32,APS");
  const auto threads = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
  };
  // A new thread has no OpenMP team yet, so any parallel region would start one.
  std::jthread([&] {
    const auto before = threads();
    for (size_t q = 0; q < 100; ++q) search(*index, data.queries.slice(q, 1), 10);
    EXPECT_EQ(threads(), before);
  }).join();
}

}  // namespace
}  // namespace faiss_aps::test
