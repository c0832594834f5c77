// The promise from the first query, and through any history of queries, writes, saves and loads.
#include <boost/random/normal_distribution.hpp>

#include <array>
#include <map>
#include <numeric>
#include <random>

#include "tests/support.h"

namespace faiss_aps::test {
namespace {

using testing::HasSubstr;

constexpr size_t kD = 32;
constexpr size_t kVectors = 20'000;
constexpr size_t kPool = 1500;
constexpr float kTarget = 0.9F;

// Ordinary queries come from the clusters of the data. Unlike ones lie between three of them, and
// copies are stored vectors with a little noise.
enum Sort : uint8_t { kOrdinary, kUnlike, kCopy, kSorts };

// The shares of the sorts in some traffic.
using Mix = std::array<double, kSorts>;
constexpr Mix kAllOrdinary{1, 0, 0};
constexpr Mix kAllUnlike{0, 1, 0};
constexpr Mix kAllCopies{0, 0, 1};

struct Served {
  Sort sort;
  double recall;
  QueryStats stats;
};
using History = std::vector<Served>;

std::vector<double> recalls(std::span<const Served> served, std::optional<Sort> sort = {}) {
  std::vector<double> some;
  for (const Served& one : served) {
    if (one.sort == sort.value_or(one.sort)) some.push_back(one.recall);
  }
  return some;
}

// In vectors read. A list, an exact distance and the routing cost about so many more.
std::vector<double> work(std::span<const Served> served) {
  std::vector<double> all;
  for (const auto& [sort, recall, stats] : served)
    all.push_back(
        static_cast<double>(stats.vectors_read + 100 * stats.lists + 64 * stats.reranked + 256));
  return all;
}

size_t audits(std::span<const Served> served) {
  return std::ranges::count_if(
      served, [](const Served& one) { return one.stats.audited_recall.has_value(); });
}

void append(History& history, const History& more) {
  history.insert(history.end(), more.begin(), more.end());
}

class Controller : public testing::Test {
 protected:
  Controller() {
    Vectors centres(60, kD);
    for (float& v : centres.values) v = 1.5F * normal_(random_);
    const auto draw = [&](size_t rows, size_t blend) {
      Vectors drawn(rows, kD);
      for (size_t part = 0; part < rows * blend; ++part) {
        const float* centre = centres[random_() % centres.rows];
        for (size_t j = 0; j < kD; ++j)
          drawn[part / blend][j] += (centre[j] + normal_(random_)) / static_cast<float>(blend);
      }
      return drawn;
    };
    base_ = draw(kVectors, 1);
    pools_ = {draw(kPool, 1), draw(kPool, 3), base_.slice(0, kPool)};
    for (float& v : pools_[kCopy].values) v += 0.02F * normal_(random_);
    index_ = build({base_}, "IVF128,APS0.9");
  }

  // Single queries, each scored against an exact search.
  History serve(size_t queries, Mix mix, size_t k = 10, const SearchParametersAPS& params = {}) {
    History served;
    for (size_t i = 0; i < queries; ++i) {
      const double at = static_cast<double>(random_()) / static_cast<double>(std::mt19937::max());
      const Sort sort = static_cast<Sort>(int{at > mix[0]} + int{at > mix[0] + mix[1]});
      const size_t row = next_[sort]++ % kPool;
      const Answer answer = search(*index_, pools_[sort].slice(row, 1), k, params);
      const float edge = exact(sort, params.sel).distances[row][k - 1] * (1 + 1e-5F);
      const auto hits =
          std::ranges::count_if(answer.distances.values, [&](float d) { return d <= edge; });
      served.push_back({sort, static_cast<double>(hits) / static_cast<double>(k), answer.stats[0]});
    }
    return served;
  }

  // Replaces a share of the vectors by themselves, so that the true answers stay.
  void upsert(double share) {
    const auto count = static_cast<size_t>(share * kVectors);
    const auto first = static_cast<idx_t>(random_() % (kVectors - count));
    index_->remove_ids(faiss::IDSelectorRange(first, first + static_cast<idx_t>(count)));
    index_->add_with_ids(static_cast<idx_t>(count), base_[first], ids_from(first, count).data());
  }

  // Gives each ordinary query its own amount of noise, up to `most`. None may have been served.
  void roughen_ordinary(float most) {
    for (size_t row = 0; row < kPool; ++row) {
      const float noise = most * static_cast<float>(random_() % 100) / 100;
      for (size_t j = 0; j < kD; ++j) pools_[kOrdinary][row][j] += noise * normal_(random_);
    }
  }

  void reload() { index_ = loaded(saved(*index_)); }
  void calibrate_on_unlike() { calibrate(index_.get(), 1000, pools_[kUnlike][kPool - 1000]); }

  std::mt19937 random_;
  IndexPtr index_;
  faiss::IDSelectorRange tenth_{0, kVectors / 10};

 private:
  const Answer& exact(Sort sort, faiss::IDSelector* selector) {
    const auto [known, is_new] = exact_.try_emplace({sort, selector});
    if (is_new) {
      const Vectors rows = base_.slice(0, selector != nullptr ? kVectors / 10 : kVectors);
      const Truth truth(rows, pools_[sort], faiss::METRIC_L2, 10);
      known->second.distances = {kPool, 10};
      for (size_t i = 0; i < 10 * kPool; ++i)
        known->second.distances.values[i] = static_cast<float>(truth.nth_key(i / 10, i % 10));
    }
    return known->second;
  }

  boost::random::normal_distribution<float> normal_;
  Vectors base_;
  std::array<Vectors, kSorts> pools_;
  std::array<size_t, kSorts> next_{};
  std::map<std::pair<Sort, faiss::IDSelector*>, Answer> exact_;
};

TEST_F(Controller, TheUnlikeQueriesHereNeedMoreThanTheOrdinary) {
  serve(1000, kAllOrdinary);
  adaptive(index_).learning = false;
  EXPECT_TRUE(keeps_promise(recalls(serve(1000, kAllOrdinary)), kTarget));
  EXPECT_LT(cli::mean(recalls(serve(1000, kAllUnlike))), kTarget - 0.05);
}

TEST_F(Controller, AFreshProcessKeepsThePromiseWhateverCameBefore) {
  const std::vector<uint8_t> unused = saved(*index_);
  for (faiss::IDSelector* selector : std::array<faiss::IDSelector*, 2>{nullptr, &tenth_}) {
    for (const size_t k : {1, 10}) serve(1000, kAllOrdinary, k, at(kTarget, selector));
  }
  for (const std::vector<uint8_t>& file : {unused, saved(*index_)}) {
    for (const auto& [queries, k, filtered] : {std::tuple{1, 10, false},
                                               {5, 4, true},
                                               {20, 1, false},
                                               {100, 10, false},
                                               {100, 10, true}}) {
      History all;
      for (int process = 0; process < 5 + 20 / queries; ++process) {
        index_ = loaded(file);
        append(all, serve(queries, kAllUnlike, k, at(kTarget, filtered ? &tenth_ : nullptr)));
      }
      EXPECT_GE(cli::mean(recalls(all)), kTarget) << queries << " at k = " << k;
    }
  }
}

TEST_F(Controller, EachSortOfAMixtureGetsTheTargetLessTwoPoints) {
  const std::vector<uint8_t> file = saved(*index_);
  for (const Mix mix : {Mix{0.9, 0.1, 0}, {0.7, 0.3, 0}, {0.5, 0.5, 0}, {0.1, 0, 0.9}}) {
    index_ = loaded(file);
    const History served = serve(5000, mix);
    for (const Sort sort : {kOrdinary, mix[kUnlike] > 0 ? kUnlike : kCopy})
      EXPECT_GE(cli::mean(recalls(served, sort)), kTarget - 0.02) << mix[0] << " " << +sort;
  }
}

TEST_F(Controller, ATenthOfUnlikeQueriesIsServedForOneNeighbourInEveryProcess) {
  const std::vector<uint8_t> file = saved(*index_);
  for (int process = 0; process < 8; ++process) {
    index_ = loaded(file);
    const History served = serve(8000, {0.9, 0.1, 0}, 1);
    EXPECT_GE(cli::mean(recalls(served, kUnlike)), kTarget - 0.02) << process;
    EXPECT_GE(cli::mean(recalls(served, kOrdinary)), kTarget - 0.02) << process;
  }
}

// Their signatures have moved and widened a little, as those of a mixture do.
TEST_F(Controller, QueriesOfOneWiderSortStayUnderTheUpperBound) {
  roughen_ordinary(0.4F);
  const History served = serve(4000, kAllOrdinary, 10, at(0.8F));
  EXPECT_TRUE(keeps_promise(recalls(std::span(served).subspan(1000)), 0.8));
}

TEST_F(Controller, ConfirmsWithinAThousandQueriesAtABoundedCost) {
  const std::vector<uint8_t> file = saved(*index_);
  for (const auto& [mix, most] : {std::pair{kAllOrdinary, 2.0}, {kAllUnlike, 4.0}}) {
    index_ = loaded(file);
    EXPECT_FALSE(statistics(index_.get()).confirmed);
    History served = serve(1000, mix);
    EXPECT_TRUE(statistics(index_.get()).confirmed);
    append(served, serve(3000, mix));
    const auto later = std::span(served).subspan(1000);
    EXPECT_TRUE(keeps_promise(recalls(later), kTarget));
    EXPECT_LT(audits(later), 30);
    EXPECT_LT(cli::mean(work(std::span(served).first(2000))), most * cli::mean(work(later)));
    EXPECT_LT(cli::percentile(work(served), 0.999), 8 * cli::mean(work(served)));
  }
}

TEST_F(Controller, CopiesOfStoredVectorsDoNotTrapIt) {
  History bursts;
  for (int round = 0; round < 40; ++round) {
    append(bursts, serve(300, kAllCopies, 1));
    append(bursts, serve(30, kAllOrdinary, 1));
  }
  EXPECT_TRUE(reaches(recalls(bursts, kOrdinary), kTarget));
  EXPECT_LT(audits(std::span(bursts).last(6600)), 66);
  const std::vector<uint8_t> file = saved(*index_);
  EXPECT_TRUE(reaches(recalls(serve(1000, kAllOrdinary, 1)), kTarget));
  index_ = loaded(file);
  EXPECT_TRUE(reaches(recalls(serve(1000, kAllOrdinary, 1)), kTarget));
}

TEST_F(Controller, SampleQueriesOutlastWritesAndRecalibration) {
  calibrate_on_unlike();
  for (int round = 0; round < 3; ++round) upsert(0.1);
  reload();
  adaptive(index_).learning = false;
  const History kept = serve(500, kAllUnlike);
  EXPECT_TRUE(reaches(recalls(kept), kTarget));
  // A label has no evidence, so this is what caution would cost.
  SearchParametersAPS other;
  other.label = "other";
  EXPECT_LT(cli::mean(work(kept)), 0.6 * cli::mean(work(serve(500, kAllUnlike, 10, other))));
}

TEST_F(Controller, AuditsOutlastRecalibrationAndCarryToANearbyK) {
  serve(1000, kAllUnlike);
  const size_t before = statistics(index_.get()).audited.queries;
  upsert(0.3);
  adaptive(index_).learning = false;
  EXPECT_EQ(statistics(index_.get()).audited.queries, before);
  const History carried = serve(1000, kAllUnlike, 4);
  EXPECT_TRUE(reaches(recalls(carried), kTarget));
  SearchParametersAPS other;
  other.label = "other";
  EXPECT_LT(cli::mean(work(carried)), cli::mean(work(serve(1000, kAllUnlike, 4, other))));
}

TEST_F(Controller, WithoutLearningItIsCautiousUntilConfirmed) {
  adaptive(index_).learning = false;
  const History served = serve(1000, kAllUnlike);
  EXPECT_GE(cli::mean(recalls(served)), kTarget);
  EXPECT_EQ(audits(served), 0);
  const Statistics stats = statistics(index_.get());
  EXPECT_THAT(stats.state, HasSubstr("cautious: learning is off"));
  EXPECT_TRUE(std::isnan(stats.audited.mean));
}

TEST_F(Controller, SaysWhatItKnowsAlsoAfterLoading) {
  serve(40, kAllUnlike);
  EXPECT_THAT(statistics(index_.get()).state, HasSubstr("cautious: 40 audits made"));
  serve(1000, kAllUnlike);
  const double recall = cli::mean(recalls(serve(kPool, kAllUnlike)));
  const Statistics stats = statistics(index_.get());
  EXPECT_EQ(stats.state, "confirmed by " + std::to_string(stats.audited.queries) + " audits");
  EXPECT_LT(stats.audited.low, recall);
  EXPECT_GT(stats.audited.high, recall);
  reload();
  EXPECT_THAT(statistics(index_.get()).state, HasSubstr("cautious: checking"));
  EXPECT_EQ(audits(serve(200, kAllUnlike)), 64);
  EXPECT_TRUE(statistics(index_.get()).confirmed);
  set_recall_target(index_.get(), 1);
  EXPECT_THAT(statistics(index_.get()).state, HasSubstr("exact"));
}

TEST_F(Controller, EachLabelGetsThePromiseAndStatisticsOfItsOwn) {
  SearchParametersAPS rare;
  rare.label = "rare";
  History served;
  for (int round = 0; round < 100; ++round) {
    append(served, serve(50, kAllOrdinary));
    append(served, serve(1, kAllUnlike, 10, rare));
  }
  EXPECT_GE(cli::mean(recalls(served, kUnlike)), kTarget);
  EXPECT_TRUE(keeps_promise(recalls(std::span(served).subspan(1020), kOrdinary), kTarget));
  EXPECT_EQ(statistics(index_.get()).queries, 5100);
  EXPECT_EQ(statistics(index_.get(), "rare").queries, 100);
  EXPECT_FALSE(statistics(index_.get(), "rare").confirmed);
  EXPECT_TRUE(statistics(index_.get(), "").confirmed);
  EXPECT_EQ(statistics(index_.get(), "unknown").queries, 0);
}

TEST_F(Controller, ManyLabelsTakeBoundedMemory) {
  const auto bytes_after = [&](int first, int end) {
    SearchParametersAPS params;
    for (int tenant = first; tenant < end; ++tenant) {
      params.label = std::to_string(tenant);
      serve(1, kAllOrdinary, 10, params);
    }
    return statistics(index_.get()).bytes.calibration;
  };
  const size_t full = bytes_after(0, 300);
  EXPECT_EQ(bytes_after(300, 900), full);
  EXPECT_EQ(statistics(index_.get(), "0").queries, 0);
  EXPECT_EQ(statistics(index_.get(), "899").queries, 1);
}

TEST_F(Controller, AHigherTargetIsNotConfirmedByAuditsOfALowerOne) {
  serve(1500, kAllUnlike, 10, at(0.6F));
  EXPECT_TRUE(reaches(recalls(serve(100, kAllUnlike, 10, at(0.99F))), 0.99));
  EXPECT_FALSE(statistics(index_.get()).confirmed);
}

TEST_F(Controller, AuditsKeepToMaxCodes) {
  SearchParametersAPS params;
  params.max_codes = 1000;
  for (const Served& one : serve(300, kAllUnlike, 10, params))
    ASSERT_LE(one.stats.vectors_read, 1000);
  serve(700, kAllUnlike);
  EXPECT_TRUE(keeps_promise(recalls(serve(kPool, kAllUnlike)), kTarget));
}

TEST_F(Controller, EachThousandQueriesOfARandomHistoryHoldThePromise) {
  const std::vector<uint8_t> file = saved(*index_);
  const std::vector<Mix> mixes{kAllOrdinary,  kAllUnlike,    kAllCopies,     {0.8, 0.2, 0},
                               {0.5, 0.5, 0}, {0.2, 0, 0.8}, {0.1, 0.3, 0.6}};
  for (uint32_t seed = 0; seed < 6; ++seed) {
    random_.seed(seed);
    index_ = loaded(file);
    const float target = std::array{0.8F, 0.9F, 0.95F}[seed % 3];
    History all;
    size_t k = 10;
    faiss::IDSelector* selector = nullptr;
    while (all.size() < 15'000) {
      const uint32_t event = random_() % 8;
      if (event == 0) reload();
      if (event == 1) upsert(0.01 * static_cast<double>(1 + random_() % 20));
      if (event == 2) k = std::array{1, 4, 10}[random_() % 3];
      if (event == 3) selector = selector != nullptr ? nullptr : &tenth_;
      const Mix mix = mixes[random_() % mixes.size()];
      append(all, serve(size_t{20} << random_() % 8, mix, k, at(target, selector)));
    }
    for (size_t first = 0; first + 1000 <= all.size(); first += 100) {
      // So many windows are tested that each is allowed three standard errors.
      const std::vector<double> window = recalls(std::span(all).subspan(first, 1000));
      const double mean = cli::mean(window);
      const double squares = std::inner_product(window.begin(), window.end(), window.begin(), 0.0);
      const double error = std::sqrt((squares / 1000 - mean * mean) / 1000);
      ASSERT_GE(mean + 3 * error, target - 0.01) << "seed " << seed << ", from " << first;
    }
  }
}

}  // namespace
}  // namespace faiss_aps::test
