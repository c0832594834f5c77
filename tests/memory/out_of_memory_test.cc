// Wherever memory runs out, a call is done in full or not at all, and the index stays usable.
#include <faiss/clone_index.h>

#include <fstream>
#include <ranges>

#include "tests/maintained.h"
#include "tests/memory/heap.h"

namespace faiss_aps::test {
namespace {

constexpr size_t kD = 8;
using Action = std::function<void(faiss::Index&)>;

// Each id and its distance from a fixed point, by a search of all lists: a vector that is lost,
// doubled or changed shows in it.
using Contents = std::vector<std::pair<idx_t, float>>;

Answer search_lists(const faiss::Index& index, const Vectors& queries, size_t k,
                    size_t lists = 1'000'000) {
  faiss::SearchParametersIVF params;
  params.nprobe = lists;
  return search(index, queries, k, &params);
}

Contents contents(const faiss::Index& index) {
  const Answer all = search_lists(index, Vectors(1, index.d), index.ntotal + 1);
  EXPECT_EQ(all.labels.values.back(), -1);
  Contents found;
  for (idx_t i = 0; i < index.ntotal; ++i)
    found.emplace_back(all.labels[0][i], all.distances[0][i]);
  std::ranges::sort(found);
  return found;
}

bool succeeds(absl::FunctionRef<void()> work) {
  try {
    work();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

// The sketches, the lists' shapes and the direct map must agree with the lists.
void expect_usable(faiss::Index& index, const Vectors& queries) {
  const Answer exact = search_lists(index, queries, 1);
  const size_t nearly_all = find_adaptive(&index)[0]->ivf().nlist - 1;
  EXPECT_EQ(search_lists(index, queries, 1, nearly_all).distances.values, exact.distances.values);
  const CancelScope skip_calibration([] { return true; });
  EXPECT_EQ(index.remove_ids(faiss::IDSelectorArray(1, exact.labels[0])), 1);
}

// Runs `action` on a copy of `start` for each place where it allocates.
void expect_all_or_nothing(const faiss::Index& start, const Action& action, bool exact = true) {
  const Vectors queries = Mixture(start.d).draw(5, 9);
  const auto same = [&](const Contents& a, const Contents& b) {
    return exact ? a == b : std::ranges::equal(std::views::keys(a), std::views::keys(b));
  };
  const Contents before = contents(start);
  IndexPtr copy(faiss_aps::clone_index(&start));
  action(*copy);
  const Contents after = contents(*copy);

  AllocationFaults faults;
  size_t failures = 0;
  for (bool failed = true; failed && !testing::Test::HasFailure(); failures += failed ? 1 : 0) {
    SCOPED_TRACE(failures);
    copy.reset(faiss_aps::clone_index(&start));
    bool done = false;
    failed = faults.run([&] { done = succeeds([&] { action(*copy); }); });
    EXPECT_TRUE(same(contents(*copy), done ? after : before)) << (done ? "done" : "not done");
    if (copy->ntotal > 0) expect_usable(*copy, queries);
  }
  EXPECT_GE(failures, 5);  // A removal allocates in five places, and the others in more.
}

class OutOfMemory : public testing::Test {
 protected:
  // Trained without the wait for lossy codes, which makes each copy slow.
  IndexPtr make(const std::string& description, bool maintain, size_t n = 400) const {
    IndexPtr index(faiss_aps::index_factory(kD, description.c_str()));
    index->train(data_.base.n(), data_.base[0]);
    if (maintain) {
      auto* outer = new IndexMaintained(dynamic_cast<faiss::IndexIVF*>(index.release()));
      outer->own_fields = true;
      // Lists are so dear that even these few vectors are worth splitting.
      outer->set_maintenance_options(
          {.on_writes = false, .latency = {{{{0, 0.1}, {1000, 100}}, 0.01}}});
      index.reset(outer);
    }
    index->add_with_ids(static_cast<idx_t>(n), data_.base[0], ids_from(0, n).data());
    return index;
  }

  Data data_ = mixture(700, kD, 40);
  std::vector<idx_t> ids_ = ids_from(380, 40);
};

TEST_F(OutOfMemory, InAnAddThatCalibrates) {
  expect_all_or_nothing(*make("IVF4,APS", false, 500),
                        [&](faiss::Index& index) { index.add(40, data_.queries[0]); });
}

TEST_F(OutOfMemory, InAnAddToListsThatHaveDetails) {
  const Data wide = mixture(400, 256, 60);
  expect_all_or_nothing(*build(wide, "IVF2,APS"),
                        [&](faiss::Index& index) { index.add(60, wide.queries[0]); });
}

TEST_F(OutOfMemory, InWrites) {
  for (const char* description : {"IVF4,APS", "IVF4,APS,Links8", "IVF4,SQ8", "IVF4,PQ4x4fs",
                                  "IVF4,PQ4x4np", "IVF4,PQ4x4np,APS,Rerank"}) {
    SCOPED_TRACE(description);
    const IndexPtr start = make(description, true);
    expect_all_or_nothing(*start, [&](faiss::Index& index) { index.add(40, data_.queries[0]); });
    expect_all_or_nothing(*start, [&](faiss::Index& index) {
      dynamic_cast<IndexMaintained&>(index).upsert(40, data_.queries[0], ids_.data());
    });
    expect_all_or_nothing(
        *start, [&](faiss::Index& index) { index.remove_ids(faiss::IDSelectorRange(100, 300)); });
  }
}

TEST_F(OutOfMemory, InARemovalUnderAnIdMap) {
  expect_all_or_nothing(*make("IDMap,IVF4,APS", false), [&](faiss::Index& index) {
    index.remove_ids(faiss::IDSelectorRange(9, 300));
  });
}

// With too few vectors to calibrate on, which has a test of its own and is slow.
TEST_F(OutOfMemory, InMaintenance) {
  for (const char* description : {"IVF2_HNSW8,Flat,APS", "IVF2,SQ8"}) {
    SCOPED_TRACE(description);
    expect_all_or_nothing(*make(description, true, 500), [&](faiss::Index& index) {
      const MaintenanceReport report = maintain(&index);
      ASSERT_GT(report.splits, 0);
    });
  }
}

TEST_F(OutOfMemory, WhileCodesAreTrainedOnTheFirstVectors) {
  const IndexPtr start = make_maintained(kD, "Maintain,IVF2,SQ8", {.on_writes = false});
  start->add(4090, Mixture(kD).draw(4090, 1)[0]);
  // Its calibration is the same code as above, and would take most of the time.
  const auto add = [&](faiss::Index& index) {
    const faiss::IndexIVF& inner = *dynamic_cast<IndexMaintained&>(index).index;
    const CancelScope skip_calibration([&] { return inner.ntotal > 0; });
    index.add(40, data_.queries[0]);
  };
  expect_all_or_nothing(*start, add, false);
}

TEST_F(OutOfMemory, InASave) {
  const TempFolder folder;
  const std::string path = folder / "index";
  const IndexPtr index = make("IVF4,PQ4x4np,APS,Rerank(SQ8)", true, 700);
  const std::vector<uint8_t> whole = saved(*index);
  AllocationFaults faults;
  size_t failures = 0;
  for (bool failed = true; failed; ++failures) {
    folder.write("index", "old");
    bool done = false;
    failed = faults.run(
        [&] { done = succeeds([&] { faiss_aps::write_index(index.get(), path.c_str()); }); });
    std::ifstream file(path, std::ios::binary);
    const std::vector<uint8_t> bytes(std::istreambuf_iterator<char>(file), {});
    ASSERT_EQ(bytes, done ? whole : std::vector<uint8_t>({'o', 'l', 'd'}));
    ASSERT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder.path())), 1);
  }
  EXPECT_GT(failures, 5);
}

TEST_F(OutOfMemory, InAnUpgradeTheStockIndexIsKept) {
  for (const char* description : {"IVF4,Flat", "IVF4,PQ4x4np"}) {
    const IndexPtr stock = make(description, false);
    AllocationFaults faults;
    size_t failures = 0;
    for (bool failed = true; failed; ++failures) {
      faiss::Index* index = faiss::clone_index(stock.get());
      failed = faults.run([&] { succeeds([&] { index = upgrade(index); }); });
      ASSERT_EQ(contents(*IndexPtr(index)).size(), 400);
    }
    EXPECT_GT(failures, 5);
  }
}

}  // namespace
}  // namespace faiss_aps::test
