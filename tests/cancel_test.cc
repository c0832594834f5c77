#include <memory>

#include "tests/maintained.h"

namespace faiss_aps::test {
namespace {

// Runs `call`, cancelled at its nth poll. Returns whether it threw.
bool cancelled_at(int poll, const std::function<void()>& call) {
  const CancelScope scope([&poll] { return poll-- <= 0; });
  try {
    call();
    return false;
  } catch (const Cancelled&) {
    return true;
  }
}

TEST(Cancel, EachCallStopsAndCanBeMadeAgain) {
  const Data data = mixture(12'000, 16);
  for (const char* description : {"IVF128,APS0.9", "Maintain,IVF,APS0.9"}) {
    const IndexPtr index(index_factory(16, description));
    EXPECT_TRUE(cancelled_at(3, [&] { index->train(data.base.n(), data.base[0]); }));
    index->train(data.base.n(), data.base[0]);
    EXPECT_TRUE(cancelled_at(3, [&] { index->add(data.base.n(), data.base[0]); }));
    EXPECT_EQ(index->ntotal, 0);
    index->add(data.base.n(), data.base[0]);
    EXPECT_TRUE(cancelled_at(3, [&] { search(*index, data.queries, 10); }));
    EXPECT_TRUE(
        cancelled_at(3, [&] { calibrate(index.get(), data.queries.n(), data.queries[0]); }));
    EXPECT_TRUE(keeps_promise(warm_recalls(*index, data.queries, data.truth(10)), 0.9));
  }
}

TEST(Cancel, AnAddIsWholeOrAbsent) {
  const Data data = mixture(4000, 16);
  const IndexPtr index = make_maintained(16, "Maintain,IVF,APS0.9");
  for (int poll = 0; index->ntotal < data.base.n(); ++poll) {
    const idx_t before = index->ntotal;
    const bool threw = cancelled_at(poll, [&] { index->add(500, data.base[before]); });
    ASSERT_EQ(index->ntotal, before + (threw ? 0 : 500));
  }
  EXPECT_TRUE(cancelled_at(0, [&] { maintain(index.get()); }));
  EXPECT_TRUE(reaches(data.truth(10).recalls(search(*index, data.queries, 10).labels), 0.9));
}

}  // namespace
}  // namespace faiss_aps::test
