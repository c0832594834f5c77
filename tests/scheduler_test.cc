// What the scheduler chooses, and when the pacer lets it, on a few lists of given sizes.
#include <random>

#include "maintenance/pacer.h"
#include "tests/maintained.h"

namespace faiss_aps::maintenance {
namespace {

// The policy is by size, so a list is split above 400 vectors, and merged below 50.
class Scheduling : public testing::Test {
 protected:
  static constexpr int kD = 4;
  static constexpr size_t kLists = 4;

  Scheduling() {
    for (size_t list = 0; list < kLists; ++list) quantizer_.add(1, centroid(list).data());
    index_.is_trained = true;
    index_.core().observer = &history_;
    scheduler_.state.options = {.policy = MaintenancePolicy::size_thresholds,
                                .latency = test::fixed_latency()};
    scheduler_.state.usual_size = 200;
  }

  static std::array<float, kD> centroid(size_t list) { return {10 * static_cast<float>(list)}; }

  void fill(std::array<size_t, kLists> sizes, float spread = 1) {
    std::uniform_real_distribution<float> noise(-1, 1);
    std::vector<float> rows;
    for (size_t list = 0; list < kLists; ++list) {
      for (size_t i = 0; i < sizes[list] * kD; ++i)
        rows.push_back(centroid(list)[i % kD] + spread * noise(random_));
    }
    index_.add(std::ssize(rows) / kD, rows.data());
  }

  MaintenanceReport round(size_t budget = SIZE_MAX, Effort effort = Effort::thorough) {
    const WriterLock only_writer(lock_);
    MaintenanceReport report;
    EXPECT_LE(scheduler_.round(budget, effort, report), budget);
    EXPECT_EQ(index_.invlists->compute_ntotal(), index_.ntotal);
    return report;
  }

  std::mt19937 random_{1};
  faiss::IndexFlatL2 quantizer_{kD};
  IndexIVFFlatAPS index_{&quantizer_, kD, kLists};
  RwLock lock_;
  History history_{index_.core().storage};
  Pacer pacer_{index_.core(), lock_, history_};
  Scheduler& scheduler_ = pacer_.scheduler;
};

TEST_F(Scheduling, AnActionWaitsForItsBudgetAndNoSmallerOneSpendsItFirst) {
  fill({200, 2000, 200, 500});
  EXPECT_THAT(round(1000).actions, testing::IsEmpty());
  EXPECT_TRUE(scheduler_.has_work());
  const MaintenanceReport report = round(scheduler_.wanted_budget());
  ASSERT_EQ(report.actions.size(), 1);
  EXPECT_EQ(report.actions[0].list, 1);
  EXPECT_EQ(index_.nlist, kLists - 1 + report.actions[0].ways);
}

TEST_F(Scheduling, ADryRunReportsWhatARoundWouldDoAndChangesNothing) {
  fill({200, 1000, 200, 500});
  EXPECT_EQ(round(SIZE_MAX, Effort::dry_run).splits, 2);
  EXPECT_EQ(index_.nlist, kLists);
  EXPECT_EQ(round().splits, 2);
}

TEST_F(Scheduling, AMergeWaitsIfItsReceiverIsLeaving) {
  fill({10, 1000, 200, 200});
  const MaintenanceReport first = round();
  EXPECT_EQ(first.splits, 1);
  EXPECT_EQ(first.merges, 0);
  EXPECT_EQ(round().merges, 1);
}

TEST_F(Scheduling, AFailedSplitIsTriedAgainOnlyWhenItsListHasChanged) {
  fill({200, 0, 200, 200});
  fill({0, 1000, 0, 0}, 0);
  EXPECT_EQ(round().discarded, 1);
  EXPECT_EQ(round().discarded, 0);
  EXPECT_FALSE(scheduler_.has_work());
  fill({0, 500, 0, 0}, 0);
  EXPECT_EQ(round().discarded, 1);
}

TEST_F(Scheduling, SmallWritesSaveUpForMaintenance) {
  fill({200, 1000, 200, 200});
  const WriterLock only_writer(lock_);
  const auto splits_after = [&](size_t written) {
    pacer_.earn(written);
    pacer_.spend(0);
    return pacer_.totals().splits;
  };
  scheduler_.state.options.on_writes = false;
  EXPECT_EQ(splits_after(10'000), 0);
  scheduler_.state.options.on_writes = true;
  EXPECT_EQ(splits_after(100), 0);
  EXPECT_EQ(splits_after(100), 1);
}

TEST_F(Scheduling, ASmallWriteDoesNotSpendAllThatWasSaved) {
  fill({200, 200, 200, 200});
  const WriterLock only_writer(lock_);
  const auto splits_after = [&](size_t written) {
    pacer_.earn(written);
    pacer_.spend(0);
    return pacer_.totals().splits;
  };
  EXPECT_EQ(splits_after(10'000), 0);
  fill({400, 400, 400, 400});
  for (size_t splits = 1; splits <= kLists; ++splits) EXPECT_EQ(splits_after(100), splits);
}

}  // namespace
}  // namespace faiss_aps::maintenance
