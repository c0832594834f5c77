// Every thread-safe call at once, on each kind of maintained index. Each kind gets a fixed number
// of writes, and then goes on for its share of FAISS_APS_SOAK_SECONDS, if that is set.
#include <faiss/impl/AuxIndexStructures.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <random>
#include <thread>

#include "tests/maintained.h"

namespace faiss_aps::test {
namespace {

constexpr std::array kKinds{"Maintain,IVF,APS", "Maintain,IVF4_HNSW8,PQ8x4np,APS,Rerank",
                            "Maintain,IVF4,SQ8", "Maintain,IVF,APS,Links8"};
constexpr size_t kD = 16;
constexpr idx_t kUntouched = 3500;  // too few to train codes on, so that happens among the threads
constexpr idx_t kBatch = 200;
constexpr idx_t kWindow = 10 * kBatch;

class Soak : public testing::TestWithParam<const char*> {
 protected:
  // An id that was removed before a search began is never in its answer.
  static void expect_live(std::span<const idx_t> ids, idx_t gone_below) {
    for (const idx_t id : ids) ASSERT_TRUE(id >= 0 && (id < kUntouched || id >= gone_below)) << id;
  }

  void read(std::mt19937_64& random) {
    const auto row = static_cast<idx_t>(random() % (kUntouched - 4));
    const idx_t gone = removed_below_;
    const Vectors query = base_.slice(row, 1);
    faiss::SearchParametersIVF all_lists;
    all_lists.nprobe = 1'000'000;
    const Labels all = search(*index_, query, 20, &all_lists).labels;
    ASSERT_EQ(std::ranges::count(all.values, row), 1);
    expect_live(all.values, gone);
    expect_live(search(*index_, base_.slice(row, 4), 1 + random() % 30).labels.values, gone);
    faiss::IDSelectorRange filter(0, 100 + row);
    EXPECT_THAT(search(*index_, query, 5, at(0.7F, &filter)).labels.values,
                testing::Each(testing::AllOf(testing::Ge(0), testing::Lt(100 + row))));
    faiss::RangeSearchResult near(1);
    index_->range_search(1, query[0], 5, &near);
    expect_live({near.labels, near.lims[1]}, gone);
    std::array<float, kD> stored{};
    index_->reconstruct(row, stored.data());
    EXPECT_NEAR(stored[0], query[0][0], 0.5);
    ++reads_;
  }

  void administer(std::mt19937_64& random) {
    const uint64_t choice = random() % 16;
    if (choice == 0) {
      EXPECT_GE(loaded(saved(*index_))->ntotal, kUntouched);
    } else if (choice == 1) {
      EXPECT_GE(IndexPtr(faiss_aps::clone_index(index_.get()))->ntotal, kUntouched);
    } else if (choice < 4) {
      maintained(index_).set_background(choice == 2);
    } else if (choice < 8) {
      set_recall_target(index_.get(), choice % 2 == 0 ? 0.6F : 0.8F);
    } else if (choice < 12) {
      maintain(index_.get(), {.seconds = 0.01, .dry_run = choice == 8});
    } else {
      EXPECT_GT(statistics(index_.get()).list_health.lists, 0);
    }
  }

  // A window of vectors sweeps across the space.
  void write(idx_t round) {
    const size_t blob = 3 * round % 190;
    const idx_t first = kUntouched + round * kBatch;
    index_->add(kBatch, source_.draw(kBatch, round, blob, blob + 6)[0]);
    maintained(index_).upsert(10, source_.draw(10, round)[0], ids_from(first, 10).data());
    if (first - removed_below_ < kWindow) return;
    EXPECT_EQ(index_->remove_ids(faiss::IDSelectorRange(removed_below_, removed_below_ + kBatch)),
              kBatch);
    removed_below_ += kBatch;
  }

  Mixture source_{kD};
  Vectors base_ = source_.draw(kUntouched, 1000);
  IndexPtr index_ = make_maintained(kD, GetParam());
  std::atomic<idx_t> removed_below_ = kUntouched;
  std::atomic<size_t> reads_ = 0;
};

TEST_P(Soak, NothingIsLostDoubledOrReturnedAfterItsRemoval) {
  constexpr idx_t kMinRounds = 20;
  const char* seconds = std::getenv("FAISS_APS_SOAK_SECONDS");
  const auto end =
      std::chrono::steady_clock::now() +
      std::chrono::duration<double>(seconds != nullptr ? std::stod(seconds) : 0) / kKinds.size();
  index_->add(kUntouched, base_[0]);
  std::vector<std::jthread> threads;
  for (const uint64_t seed : {0, 1, 2}) {
    threads.emplace_back([this, seed](const std::stop_token& stop) {
      std::mt19937_64 random(seed);
      while (!stop.stop_requested()) seed == 0 ? administer(random) : read(random);
    });
  }
  idx_t round = 0;
  while (!HasFailure() && (round < kMinRounds || std::chrono::steady_clock::now() < end))
    write(round++);
  threads.clear();
  maintained(index_).set_background(false);

  EXPECT_EQ(index_->ntotal, kUntouched + kWindow);
  std::vector<idx_t> ids = search(*index_, base_.slice(0, 1), index_->ntotal).labels.values;
  std::ranges::sort(ids);
  std::vector<idx_t> expected = ids_from(0, kUntouched);
  std::ranges::copy(ids_from(removed_below_, kWindow), std::back_inserter(expected));
  EXPECT_EQ(ids, expected);
  const MaintenanceReport totals = maintained(index_).totals();
  std::cout << GetParam() << ": " << round << " rounds of writes, " << reads_ << " of reads, "
            << totals.splits << " splits, " << totals.merges << " merges\n";
}

INSTANTIATE_TEST_SUITE_P(Every, Soak, testing::ValuesIn(kKinds));

}  // namespace
}  // namespace faiss_aps::test
