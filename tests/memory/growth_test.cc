// Work and scratch memory that must not grow with the index or with the batch.
#include "faiss_ext/store/tracked_lists.h"
#include "tests/maintained.h"
#include "tests/memory/heap.h"

namespace faiss_aps::test {
namespace {

// Whatever walks the index asks each list for its size.
struct CountingLists : TrackedLists {
  using TrackedLists::TrackedLists;

  size_t list_size(size_t list) const override {
    ++looks;
    return TrackedLists::list_size(list);
  }

  mutable size_t looks = 0;
};

// Of 2,000 single removals or upserts, with the maintenance that rides on them.
struct Work {
  size_t looks;
  size_t bytes;
};

Work single_writes(size_t n, bool upsert) {
  const Data data = mixture(n, 8, 2000);
  IndexPtr ivf(faiss_aps::index_factory(8, ("IVF" + std::to_string(n / 200) + ",APS").c_str()));
  auto* lists = new CountingLists(faiss::ArrayInvertedLists(n / 200, 8 * sizeof(float)));
  adaptive(ivf).ivf().replace_invlists(lists, true);
  IndexMaintained index(&adaptive(ivf).ivf());
  index.set_maintenance_options({.latency = fixed_latency()});
  index.add(data.base.n(), data.base[0]);
  index.maintain();
  // The first vector that a full list gets makes it grow, which later ones do not pay for again.
  if (upsert) index.upsert(n / 5, Mixture(8).draw(n / 5, 3)[0], ids_from(0, n / 5).data());
  lists->looks = 0;
  const HeapUse heap = measure_heap([&] {
    for (idx_t id = 0; id < 2000; ++id) {
      if (upsert) {
        index.upsert(1, data.queries[id], &id);
      } else {
        EXPECT_EQ(index.remove_ids(faiss::IDSelectorArray(1, &id)), 1);
      }
    }
  });
  return {lists->looks, heap.allocated};
}

TEST(Growth, OneRemovalOrUpsertDoesNoMoreInAnIndexTenTimesTheSize) {
  for (const bool upsert : {false, true}) {
    const Work small = single_writes(10'000, upsert);
    const Work large = single_writes(100'000, upsert);
    EXPECT_GE(small.looks, 2000);
    EXPECT_LT(large.looks, 2 * small.looks) << upsert;
    EXPECT_LT(large.bytes, 2 * small.bytes) << upsert;
  }
}

TEST(Growth, ALargeBatchOnManyListsNeedsLittleScratch) {
  const Data data = mixture(40'000, 8, 100'000);
  const IndexPtr index(faiss_aps::index_factory(8, "IVF4096,APS0.9"));
  adaptive(index).ivf().quantizer->add(4096, data.base[0]);
  index->train(data.base.n(), data.base[0]);
  index->add(data.base.n(), data.base[0]);
  Answer answer{{100'000, 1}, {100'000, 1}};
  const HeapUse heap = measure_heap(
      [&] { index->search(100'000, data.queries[0], 1, answer.distances[0], answer.labels[0]); });
  EXPECT_THAT(answer.labels.values, testing::Each(testing::Ge(0)));
  // Ranking all lists for all queries would take 4.9 GB.
  EXPECT_LT(heap.peak, 4'000'000);
}

}  // namespace
}  // namespace faiss_aps::test
