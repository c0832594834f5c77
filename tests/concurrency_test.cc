// A maintained index among threads. `make races` runs these under ThreadSanitizer.
#include <omp.h>

#include <atomic>
#include <thread>

#include "tests/maintained.h"

namespace faiss_aps::test {
namespace {

TEST(Concurrency, SearchesSeeEachVectorOnceDuringWritesAndMaintenance) {
  constexpr idx_t kUntouched = 4000;
  constexpr idx_t kBatch = 500;
  const Mixture source(32);
  const Vectors base = source.draw(kUntouched, 1);
  const IndexPtr index = make_maintained(32, "Maintain,IVF4,APS", {.on_writes = false});
  index->add(kUntouched, base[0]);
  maintained(index).set_background(true);

  std::atomic<idx_t> removed_below = kUntouched;
  const auto keep_searching = [&](const std::stop_token& stop, size_t row) {
    for (; !stop.stop_requested(); row = (row + 37) % kUntouched) {
      const idx_t gone = removed_below;
      const Labels exact = search(*index, base.slice(row, 1), 50, at(1)).labels;
      ASSERT_EQ(std::ranges::count(exact.values, row), 1);
      for (const idx_t id : exact.values) ASSERT_TRUE(id < kUntouched || id >= gone) << id;
      ASSERT_GE(search(*index, base.slice(row, 1), 10).labels[0][9], 0);
    }
  };
  std::vector<std::jthread> threads;
  for (const size_t first_row : {0, 1, 2}) threads.emplace_back(keep_searching, first_row);
  threads.emplace_back([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      maintain(index.get(), {.seconds = 0.01});
      statistics(index.get());
      saved(*index);
    }
  });
  // The writer finishes a fixed amount of work, so the test ends only if it is not starved.
  for (size_t round = 0; round < 30; ++round) {
    index->add(kBatch, source.draw(kBatch, round, 6 * round, 6 * round + 6)[0]);
    const idx_t newest = kUntouched + kBatch * static_cast<idx_t>(round);
    maintained(index).upsert(1, source.draw(1, round)[0], &newest);
    if (round % 2 == 0) continue;
    EXPECT_EQ(index->remove_ids(faiss::IDSelectorRange(removed_below, removed_below + kBatch)),
              kBatch);
    removed_below += kBatch;
  }
  // The searches go on until they have met some splits.
  while (maintained(index).totals().splits <= 3 &&
         !maintain(index.get(), {.seconds = 0.01}).finished) {
  }
  threads.clear();
  EXPECT_GT(maintained(index).totals().splits, 3);
  EXPECT_EQ(index->ntotal, kUntouched + 15 * kBatch);
}

TEST(ParallelQuery, GivesTheAnswersOfOneThread) {
  const Data data = mixture(12'000, 512, 20);
  const int before = omp_get_max_threads();
  for (const char* description : {"IVF16,APS", "IVF16,PQ8x4np,APS0.95,Rerank"}) {
    const IndexPtr index = build(data, description);
    adaptive(index).learning = false;
    omp_set_num_threads(3);
    faiss::IDSelectorRange half(0, 6000);
    for (const SearchParametersAPS& params : {at(0.999F), at(1), at(0.999F, &half), at(1, &half)}) {
      for (size_t row = 0; row < data.queries.rows; ++row) {
        const Vectors query = data.queries.slice(row, 1);
        adaptive(index).parallel_query = false;
        const Answer alone = search(*index, query, 1000, params);
        adaptive(index).parallel_query = true;
        ASSERT_TRUE(search(*index, query, 1000, params) == alone) << description << row;
      }
    }
    omp_set_num_threads(before);
  }
}

// Reads the index that is calling it, once a writer has had time to start waiting.
struct ReadingSelector : faiss::IDSelector {
  const faiss::Index& index;
  mutable std::atomic<bool> called = false;

  explicit ReadingSelector(const faiss::Index& read) : index(read) {}
  bool is_member(idx_t id) const override {
    if (!called.exchange(true)) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    std::vector<float> vector(index.d);
    index.reconstruct(id, vector.data());
    return vector[0] > 0;
  }
};

TEST(Concurrency, ASelectorCanReadTheIndexWhileAWriterWaits) {
  const Data data = mixture(3000, 16, 64);
  const IndexPtr index = build(data, "Maintain,IVF,APS");
  for (const bool with_target : {true, false}) {
    ReadingSelector selector(*index);
    const std::jthread writer([&](const std::stop_token& stop) {
      while (!selector.called && !stop.stop_requested()) std::this_thread::yield();
      index->add(1, data.base[0]);
    });
    SearchParametersAPS params = with_target ? at(0.9F) : SearchParametersAPS();
    params.sel = &selector;
    params.adaptive = with_target;
    for (const idx_t id : search(*index, data.queries, 1, &params).labels.values)
      EXPECT_TRUE(id < 0 || selector.is_member(id));
  }
  EXPECT_GT(index->remove_ids(ReadingSelector(*index)), 0);
}

TEST(Concurrency, ASelectorThatWritesIsRefused) {
  struct Writing : faiss::IDSelector {
    faiss::Index* index = nullptr;
    bool is_member(idx_t /*id*/) const override {
      index->reset();
      return true;
    }
  } selector;
  const Data data = mixture(3000, 16, 64);
  const IndexPtr index = build(data, "Maintain,IVF,APS");
  selector.index = index.get();
  EXPECT_THAT(error_of([&] { search(*index, data.queries, 1, at(0.9F, &selector)); }),
              testing::HasSubstr("callback"));
  EXPECT_THAT(error_of([&] { index->remove_ids(selector); }), testing::HasSubstr("callback"));
  EXPECT_EQ(index->ntotal, 3000);
}

TEST(Concurrency, AMergeLosesNoWriteToItsSource) {
  const Data data = mixture(2000, 16, 1);
  const IndexPtr source = build(data, "Maintain,IVF,APS");
  const IndexPtr merged = make_maintained(16, "Maintain,IVF,APS");
  const idx_t id = 7;
  std::vector<float> last(16);
  {
    const std::jthread writer([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));  // The merge is calibrating.
      maintained(source).upsert(1, last.data(), &id);
    });
    merged->merge_from(*source);
  }
  std::vector<float> found(16);
  (source->ntotal > 0 ? source : merged)->reconstruct(id, found.data());
  EXPECT_EQ(found, last);
  EXPECT_EQ(merged->ntotal, 2000);
}

TEST(Concurrency, AnUpdateNeverUndoesARemoval) {
  const Data data = mixture(400, 16, 1);
  const IndexPtr index = build(data, "Maintain,IVF,APS");
  {
    const std::jthread remover([&] {
      for (idx_t id = 0; id < 400; ++id) index->remove_ids(faiss::IDSelectorRange(id, id + 1));
    });
    for (idx_t id = 0; id < 400; ++id) {
      try {
        for (;;) maintained(index).update_vectors(1, &id, data.base[0]);
      } catch (const faiss::FaissException& error) {
        EXPECT_THAT(error.what(), testing::HasSubstr("not in the index"));
      }
    }
  }
  EXPECT_EQ(index->ntotal, 0);
}

}  // namespace
}  // namespace faiss_aps::test
