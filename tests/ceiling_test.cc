// The ceiling of lossy codes follows the data, in whatever order it comes and goes.
#include <faiss/IndexFlat.h>

#include <boost/random/normal_distribution.hpp>
#include <numeric>
#include <random>

#include "faiss_ext/index/core.h"
#include "faiss_ext/recall/look_back.h"
#include "tests/support.h"

namespace faiss_aps::test {
namespace {

constexpr size_t kD = 16;

// Row i of the data has id i, and the rows in [first, end) are live.
testing::AssertionResult states_true_ceiling(const faiss::Index& index, const Data& data,
                                             size_t first, size_t end) {
  // A stored vector is a fair query once it is left out of its own answers.
  constexpr size_t kK = 10;
  // All of them are asked, so that the truth has no error of its own.
  const Data live{data.base.slice(first, end - first), data.base.slice(first, end - first),
                  data.metric};
  const std::optional<Ceiling> stated = statistics(&index).ceiling;
  if (!stated) return testing::AssertionFailure() << "no ceiling is stated";

  faiss::IndexFlat exact(index.d, data.metric);
  exact.add(live.base.n(), live.base[0]);
  const Labels truth = search(exact, live.queries, kK + 1).labels;
  faiss::SearchParametersIVF all_lists;
  all_lists.nprobe = 1 << 20;
  // On a copy, as the ceiling is stated at the k of the last search.
  const Labels found = search(*loaded(saved(index)), live.queries, kK + 1, &all_lists).labels;
  size_t hits = 0;
  for (size_t i = 0; i < live.queries.rows; ++i) {
    const auto others = [&](const Labels& labels, size_t shift) {
      std::vector<idx_t> rows(labels[i], labels[i] + kK + 1);
      for (idx_t& row : rows) row -= static_cast<idx_t>(shift);
      std::erase(rows, static_cast<idx_t>(i));
      rows.resize(kK);
      return rows;
    };
    const std::vector<idx_t> right = others(truth, 0);
    for (const idx_t row : others(found, first)) hits += std::ranges::count(right, row);
  }
  const double recall = static_cast<double>(hits) / static_cast<double>(kK * live.queries.rows);
  if (stated->k == kK && std::abs(stated->recall - recall) <= std::min(0.02, 2.0 * stated->error))
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "stated " << stated->recall << " +- " << stated->error
                                     << " at k = " << stated->k << ", true " << recall;
}

void add_rows(faiss::Index& index, const Data& data, size_t first, size_t end, size_t at_once) {
  for (size_t row = first; row < end; row += at_once) {
    const size_t n = std::min(at_once, end - row);
    index.add_with_ids(static_cast<idx_t>(n), data.base[row],
                       ids_from(static_cast<idx_t>(row), n).data());
  }
}

void remove_rows(faiss::Index& index, size_t first, size_t end) {
  index.remove_ids(faiss::IDSelectorRange(static_cast<idx_t>(first), static_cast<idx_t>(end)));
}

IndexPtr trained(const Data& data, const std::string& description, idx_t rows) {
  IndexPtr index(faiss_aps::index_factory(static_cast<int>(data.base.columns), description.c_str(),
                                          data.metric));
  index->train(rows, data.base[0]);
  return index;
}

// Standard normal vectors, of which the last `wide` are four times as long.
Data widening(size_t narrow, size_t wide) {
  std::mt19937_64 random;
  boost::random::normal_distribution<float> normal;
  Data data{Vectors(narrow + wide, kD)};
  for (size_t i = 0; i < data.base.values.size(); ++i)
    data.base.values[i] = normal(random) * (i < narrow * kD ? 1.0F : 4.0F);
  return data;
}

Data by_topic(size_t topics, size_t each) {
  const Mixture source(kD);
  Data data{Vectors(topics * each, kD)};
  for (size_t topic = 0; topic < topics; ++topic)
    std::ranges::copy(source.draw(each, topic, topic, topic + 1).values, data.base[topic * each]);
  return data;
}

Data sorted(size_t n) {
  const Vectors rows = Mixture(kD).draw(n, 1);
  std::vector<size_t> order(n);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t row) { return rows[row][0]; });
  Data data{Vectors(n, kD)};
  for (size_t i = 0; i < n; ++i) std::copy_n(rows[order[i]], kD, data.base[i]);
  return data;
}

struct Stream {
  const char* name;
  const char* description;
  faiss::MetricType metric;
  size_t at_once;

  friend void PrintTo(const Stream& stream, std::ostream* out) { *out << stream.name; }
};

class CeilingOfStream : public testing::TestWithParam<Stream> {
 protected:
  // Trains on the start of the data, and keeps the last `window` rows. Half-way, it is reloaded.
  static void follow(Data data, size_t window) {
    constexpr size_t kStep = 1000;
    data.metric = GetParam().metric;
    IndexPtr index = trained(data, GetParam().description, 2 * kStep);
    const size_t n = data.base.rows;
    for (size_t end = kStep; end <= n; end += kStep) {
      add_rows(*index, data, end - kStep, end, GetParam().at_once);
      if (end > window) remove_rows(*index, end - window - kStep, end - window);
      if (end == n / 2) index = loaded(saved(*index));
    }
    EXPECT_TRUE(states_true_ceiling(*index, data, n - window, n));
  }
};

TEST_P(CeilingOfStream, Sorted) { follow(sorted(8000), 8000); }
TEST_P(CeilingOfStream, TopicByTopic) { follow(by_topic(10, 800), 8000); }
TEST_P(CeilingOfStream, Sliding) { follow(sorted(8000), 4000); }

INSTANTIATE_TEST_SUITE_P(
    Codes, CeilingOfStream,
    testing::Values(
        Stream{"SqInBatches", "Maintain,IVF16,SQ4", faiss::METRIC_L2, 1000},
        Stream{"PqRowByRow", "IVF16,PQ8x4np,APS", faiss::METRIC_L2, 1},
        Stream{"SqRowByRowByScore", "Maintain,IVF16,SQ4", faiss::METRIC_INNER_PRODUCT, 1},
        Stream{"PqInBatchesByScore", "IVF16,PQ8x4np,APS", faiss::METRIC_INNER_PRODUCT, 1000}),
    testing::PrintToStringParamName());

TEST(Ceiling, FallsWhenVectorsOutgrowTheCodes) {
  const Data data = widening(4500, 4000);
  for (const char* description : {"Maintain,IVF,SQ8", "Maintain,IVF,PQ8x4np,APS"}) {
    const IndexPtr index(faiss_aps::index_factory(kD, description));
    add_rows(*index, data, 0, 4500, 4500);
    add_rows(*index, data, 4500, 8500, 4000);
    EXPECT_TRUE(states_true_ceiling(*index, data, 0, 8500)) << description;
    EXPECT_THAT(statistics(index.get()).reference, testing::HasSubstr("queries like the stored"));
  }
}

TEST(Ceiling, IsTrueBetweenCalibrations) {
  const Data data = widening(6000, 1200);
  const IndexPtr index = trained(data, "IVF16,PQ16x4np,APS", 6000);
  add_rows(*index, data, 0, 6000, 6000);
  const float target = get_recall_target(index.get());
  for (size_t end = 6600; end <= 7200; end += 600) {
    add_rows(*index, data, end - 600, end, 1);
    EXPECT_TRUE(states_true_ceiling(*index, data, 0, end));
  }
  ASSERT_EQ(get_recall_target(index.get()), target) << "it has calibrated, so this shows nothing";
  remove_rows(*index, 6000, 7200);
  EXPECT_TRUE(states_true_ceiling(*index, data, 0, 6000));
}

// At eight times its size, one write would have to pay for a whole calibration.
TEST(Ceiling, IsMeasuredInSlicesBeforeASmallIndexOutgrowsItsCalibration) {
  constexpr size_t kFirst = 2000;
  constexpr size_t kBatch = 20;
  const Data data = widening(kFirst, 7 * kFirst);
  const IndexPtr index = trained(data, "IVF16,PQ16x4np,APS", kFirst);
  add_rows(*index, data, 0, kFirst, kFirst);
  const float target = get_recall_target(index.get());
  size_t end = kFirst;
  for (; end < data.base.rows && get_recall_target(index.get()) == target; end += kBatch)
    add_rows(*index, data, end, end + kBatch, kBatch);
  ASSERT_LT(end, data.base.rows);
  EXPECT_GT(end, 4 * kFirst) << "it was not done in slices";
  EXPECT_TRUE(states_true_ceiling(*index, data, 0, end));
}

TEST(LookBack, FindsTheBestByTheirCodesWhetherOrNotEstimatesCanTell) {
  constexpr size_t kDepth = 100;
  for (const auto metric : {faiss::METRIC_L2, faiss::METRIC_INNER_PRODUCT}) {
    for (const bool far_apart : {false, true}) {
      Data data = widening(4000, 0);
      data.metric = metric;
      for (size_t row = 0; far_apart && row < data.base.rows; ++row)
        data.base[row][row % kD] += 1000;
      const IndexPtr index = build(data, "IVF64,PQ8x4np,APS");
      const CodedIndex coded = adaptive(index).core().recall.coded();
      LookBack older(coded);
      size_t missed = 0;
      for (size_t row = 0; row < 100; ++row) {
        Neighbours near{kDepth};
        older.offer(data.base[row], 7, near);
        EXPECT_EQ(near.ids.size(), kDepth);
        for (const auto& [distance, position] : coded.nearest(data.base[row], kDepth / 3))
          missed += 1 - std::ranges::count(near.ids, coded.store.id_at(position) + 7);
      }
      EXPECT_LE(missed, 3) << "of 3,300; metric " << metric << ", far apart " << far_apart;
    }
  }
}

TEST(Ceiling, FollowsUpserts) {
  const Data rows = widening(5000, 2500);
  const IndexPtr index = trained(rows, "IVF16,PQ16x4np,APS", 5000);
  faiss::IndexIVF& ivf = adaptive(index).ivf();
  ivf.set_direct_map_type(faiss::DirectMap::Hashtable);
  add_rows(*index, rows, 0, 5000, 5000);
  for (idx_t id = 0; id < 2500; id += 50)
    ivf.update_vectors(50, ids_from(id, 50).data(), rows.base[5000 + id]);
  Data data{rows.base.slice(0, 5000)};
  std::copy_n(rows.base[5000], 2500 * kD, data.base[0]);
  EXPECT_TRUE(states_true_ceiling(*index, data, 0, 5000));
}

TEST(Ceiling, FollowsMergesOfLikeAndUnlikeShards) {
  const Data data = widening(6000, 3000);
  const IndexPtr index = trained(data, "IVF16,PQ16x4np,APS", 3000);
  const IndexPtr shard(faiss_aps::clone_index(index.get()));
  for (size_t first = 0; first < 9000; first += 3000) {
    shard->add(3000, data.base[first]);
    index->merge_from(*shard, static_cast<idx_t>(first));
    EXPECT_TRUE(states_true_ceiling(*index, data, 0, first + 3000));
  }
}

TEST(Ceiling, WeighsWhatIsLeftOfALargeIndexAndIsAbsentIfThatIsTooLittle) {
  const Data data = widening(12'000, 1000);
  const IndexPtr index = trained(data, "IVF16,PQ16x4np,APS", 3000);
  add_rows(*index, data, 0, 12'000, 12'000);
  const IndexPtr emptied(faiss_aps::clone_index(index.get()));
  remove_rows(*index, 0, 8000);
  add_rows(*index, data, 12'000, 13'000, 1000);
  EXPECT_TRUE(states_true_ceiling(*index, data, 8000, 13'000));

  remove_rows(*emptied, 0, 11'700);
  EXPECT_FALSE(statistics(emptied.get()).ceiling);
  EXPECT_THAT(statistics(emptied.get()).reference, testing::HasSubstr("not the original"));
}

}  // namespace
}  // namespace faiss_aps::test
