// An index across a fork, with no setting.
#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "tests/maintained.h"

namespace faiss_aps::test {
namespace {

pid_t in_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child != 0) return child;
  alarm(120);
  _exit(work() ? 0 : 1);
}

bool succeeds(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(Fork, AChildOfALoaderSearchesBatchesAndLoads) {
  const Data data = mixture(5000, 32, 200);
  const int before = omp_get_max_threads();
  omp_set_num_threads(3);
  const std::vector<uint8_t> file = saved(*build(data, "IVF64,APS"));
  const IndexPtr index = loaded(file);
  const Answer exact = search(*index, data.queries, 10, at(1));
  EXPECT_TRUE(succeeds(in_child([&] {
    omp_set_num_threads(3);
    return search(*index, data.queries, 10, at(1)) == exact &&
           search(*loaded(file), data.queries, 10, at(1)) == exact;
  })));
  EXPECT_TRUE(search(*index, data.queries, 10, at(1)) == exact);
  omp_set_num_threads(before);
}

TEST(Fork, AChildWritesWhateverOtherThreadsWereDoing) {
  const Data data = mixture(5000, 32, 200);
  for (const bool background : {false, true}) {
    IndexPtr index = make_maintained(32, "Maintain,IVF4,APS");
    index->add(data.base.n(), data.base[0]);
    maintained(index).set_background(background);
    const std::jthread searcher([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) search(*index, data.queries, 10);
    });
    const std::jthread writer([&](const std::stop_token& stop) {
      const std::vector<idx_t> ids = ids_from(0, 50);
      while (!stop.stop_requested()) maintained(index).upsert(50, data.base[0], ids.data());
    });
    for (int round = 0; round < 8; ++round) {
      EXPECT_TRUE(succeeds(in_child([&] {
        set_recall_target(index.get(), 1);
        index->add(1, data.queries[0]);
        const bool right = search(*index, data.queries, 1).labels[0][0] == 5000 &&
                           loaded(saved(*index))->ntotal == 5001;
        index = nullptr;
        return right;
      })));
    }
  }
}

TEST(Fork, EachProcessKeepsItsOwnMappedOriginals) {
  const Data data = mixture(2000, 32, 50);
  const TempFolder folder;
  const IndexPtr index = build(data, "IVF16,PQ8x4,APS,Rerank");
  adaptive(index).map_originals(folder.path());
  const Answer exact = search(*index, data.queries, 10, at(1));
  const auto remove_most = [&] { return index->remove_ids(faiss::IDSelectorRange(0, 1900)) > 0; };
  const auto is_whole = [&] { return search(*index, data.queries, 10, at(1)) == exact; };
  EXPECT_TRUE(succeeds(in_child(remove_most)));
  EXPECT_TRUE(is_whole());

  std::array<int, 2> removed{};
  ASSERT_EQ(pipe(removed.data()), 0);
  char byte = 0;
  const pid_t child = in_child([&] { return read(removed[0], &byte, 1) == 1 && is_whole(); });
  EXPECT_TRUE(remove_most());
  EXPECT_EQ(write(removed[1], &byte, 1), 1);
  EXPECT_TRUE(succeeds(child));
  for (const int end : removed) close(end);
}

}  // namespace
}  // namespace faiss_aps::test
