// The lists that the probe loop and the stop rules choose, with a fake scanner and no index.
#include <gmock/gmock.h>

#include "faiss_ext/recall/stop_rules.h"

namespace faiss_aps::probe {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

constexpr uint32_t kLists = 20;
constexpr size_t kK = 10;

// The list of rank r has its centroid, and all of its vectors, at a squared distance of r + 1.
struct FakeScanner : Scanner {
  probe::Setup fixed;
  std::vector<Cell> cells;
  std::vector<Stage> stages;
  std::vector<Neighbour> last_candidates;

  explicit FakeScanner(float size, uint32_t lists = kLists) : fixed{lists, size} {
    for (uint32_t rank = 0; rank < lists; ++rank) {
      const auto distance = static_cast<float>(rank + 1);
      cells.push_back({rank, size, distance, 1, 1, distance, 10, distance});
    }
  }

  const probe::Setup& setup() const override { return fixed; }
  std::span<const Cell> nearest(size_t count) override {
    return std::span(cells).first(std::min(count, cells.size()));
  }
  void scan(std::span<const uint32_t> ranks, float /*epsilon*/, Results& results) override {
    stages.emplace_back(ranks.begin(), ranks.end());
    for (const uint32_t rank : ranks) {
      for (uint32_t i = 0; i < static_cast<uint32_t>(cells[rank].size); ++i)
        results.push({cells[rank].distance2, rank, {rank, i}});
    }
  }
  void rerank_likely(float /*epsilon*/, Results& /*results*/) override {}
  void rerank_rest(Results& results) override {
    for (const Neighbour& candidate : last_candidates) results.push(candidate);
  }
};

// Chooses one given stage, as the last.
struct FixedRule : StopRule {
  Stage last;

  explicit FixedRule(Stage stage = {}) : last(std::move(stage)) {}
  float epsilon() const override { return 0; }
  bool choose(Scanner& /*scanner*/, const Results& /*results*/, const Frontier& /*frontier*/,
              Stage& stage) override {
    stage = last;
    return false;
  }
};

class Probing : public testing::Test {
 protected:
  Probing() { results_.reset({kK}); }

  Frontier run(FakeScanner& scanner, StopRule&& rule, Limits limits = {}) {
    return ProbeLoop().run(scanner, rule, limits, results_);
  }

  // What the yield rule scans after the first list, if larger lists score higher. The
  // threshold is `margin` above the second list's score.
  std::pair<Stage, bool> choose_by_size(FakeScanner& scanner, float margin) {
    const Frontier frontier = run(scanner, FixedRule());
    Ranker ranker;
    Weights weights{};
    weights[kConstant] = -10;
    weights[kLogSize] = 3;
    ranker.begin(caps_, weights);
    ranker.score(scanner, results_, frontier);
    Stage stage;
    const bool more = ranker.choose(ranker.scores()[1] + margin, frontier, stage);
    return {stage, more};
  }

  Results results_;
  Caps caps_{{}, 16};
};

TEST_F(Probing, AnExhaustiveSearchReadsEachListOnceInGrowingStages) {
  FakeScanner scanner(kK);
  EXPECT_EQ(run(scanner, ExhaustiveRule(0)).vectors, kLists * kK);
  EXPECT_THAT(scanner.stages, ElementsAre(ElementsAre(0), ElementsAre(1, 2, 3), testing::SizeIs(12),
                                          ElementsAre(16, 17, 18, 19)));
}

TEST_F(Probing, NoRuleIsAskedUntilThereAreKResults) {
  FakeScanner scanner(3);
  const Frontier frontier = run(scanner, FixedRule({9}));
  EXPECT_THAT(scanner.stages, ElementsAre(Stage{0}, Stage{1}, Stage{2, 3}, Stage{9}));
  EXPECT_EQ(frontier.stage(9), 4);
  EXPECT_FALSE(frontier.has(8));
}

TEST_F(Probing, TheMinimumOfListsIsReadAndNoMore) {
  FakeScanner scanner(kK);
  EXPECT_EQ(run(scanner, FixedRule(), {.min_lists = 5}).lists, 5);
}

TEST_F(Probing, NoListIsBegunBeyondTheWorkCap) {
  FakeScanner scanner(kK);
  EXPECT_TRUE(run(scanner, ExhaustiveRule(0), {.vectors = 2 * kK + 1}).capped);
  EXPECT_THAT(scanner.stages, ElementsAre(Stage{0}, Stage{1, 2}));
}

TEST_F(Probing, AResultCanComeFromAListThatWasNotRoutedTo) {
  FakeScanner scanner(kK);
  scanner.last_candidates = {{0.5F, kUnrouted, {77, 3}}};
  scanner.cells[7].size = 4 * kK;
  EXPECT_THAT(choose_by_size(scanner, 0.5F).first, ElementsAre(7));
  const Neighbour best = results_.sort()[0];
  EXPECT_EQ(best.rank, kUnrouted);
  EXPECT_EQ(best.position.list, 77);
}

TEST_F(Probing, TheYieldRuleTakesTheBestListsAboveItsThresholdAndStopsWhenTheyRunOut) {
  FakeScanner scanner(kK);
  for (const uint32_t rank : {4, 8, 12, 16})
    scanner.cells[rank].size = static_cast<float>(rank * kK) / 2;
  EXPECT_THAT(choose_by_size(scanner, 0.1F), testing::Pair(UnorderedElementsAre(8, 12, 16), true));
  EXPECT_THAT(choose_by_size(scanner, 100), testing::Pair(testing::IsEmpty(), false));
}

TEST_F(Probing, QuakesRuleTakesTheLikeliestListFirstAndStopsAtItsTarget) {
  size_t lists_before = 0;
  for (const float target : {0.5F, 0.99F}) {
    FakeScanner scanner(kK, 100);
    scanner.cells[5].key_mean = 1;
    results_.reset({kK});
    QuakeRule rule(caps_, target);
    const size_t lists = ProbeLoop().run(scanner, rule, {}, results_).lists;
    EXPECT_EQ(scanner.stages.at(1), Stage{5});
    EXPECT_GE(rule.estimated_recall(), target);
    EXPECT_GT(lists, std::exchange(lists_before, lists));
  }
}

}  // namespace
}  // namespace faiss_aps::probe
