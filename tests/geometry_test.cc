// Caps, the dimension estimate, and Quake's stop rule beside ours.
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "faiss_ext/probe/caps.h"
#include "faiss_ext/probe/dimension.h"
#include "tests/support.h"

namespace faiss_aps::test {
namespace {

class Geometry : public testing::Test {
 protected:
  static constexpr int kSamples = 100'000;

  std::vector<double> on_sphere(size_t d) {
    std::vector<double> x(d);
    for (double& v : x) v = std::normal_distribution()(random_);
    const double length = std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
    for (double& v : x) v /= length;
    return x;
  }

  double radius_in_ball(size_t d) {
    return std::pow(std::uniform_real_distribution()(random_), 1.0 / static_cast<double>(d));
  }

  template <class Event>
  double frequency(Event event) {
    int count = 0;
    for (int i = 0; i < kSamples; ++i) count += static_cast<int>(event());
    return static_cast<double>(count) / kSamples;
  }

  // The share that a geometry gives the second of two cells.
  static double share(const char* name, Ball ball, Cell first, Cell second, size_t d) {
    const auto geometry = find_geometry(name);
    std::array<float, 2> t{};
    geometry->offsets(ball, std::array{first, second}, t);
    return geometry->share(t[1], static_cast<double>(d));
  }

  std::mt19937 random_;
};

TEST_F(Geometry, KnownValuesAtDimension128) {
  for (const auto& [t, textbook, rooted] :
       {std::tuple{0.05, 0.2853, 0.3442}, {0.1, 0.1279, 0.2108}, {0.2, 0.0110, 0.0527}}) {
    EXPECT_NEAR(find_geometry("bisector")->share(t, 128), textbook, 1e-4);
    EXPECT_NEAR(find_geometry("bisector")->share(-t, 128), 1 - textbook, 1e-4);
    EXPECT_NEAR(find_geometry("quake")->share(t, 128), rooted, 1e-4);
  }
}

TEST_F(Geometry, BisectorCapAgreesWithMonteCarlo) {
  // The query is at the origin in a ball of radius 2. Centroids are at (-1, 0, ...) and (1, 1.5,
  // ...).
  for (const size_t d : {2, 8, 32}) {
    const double measured = frequency([&] {
      const std::vector<double> x = on_sphere(d);
      const double r = 2 * radius_in_ball(d);
      return std::hypot(r * x[0] - 1, r * x[1] - 1.5) < std::hypot(r * x[0] + 1, r * x[1]);
    });
    EXPECT_NEAR(share("bisector", {4, 4}, {.distance2 = 1}, {.distance2 = 3.25F, .gap2 = 6.25F}, d),
                measured, 0.005);
  }
}

TEST_F(Geometry, CellCapAgreesWithMonteCarlo) {
  // A shell of radius 1, whose centre is 2 from a query with a ball of radius 2.1.
  const Cell cell{.distance2 = 4, .radius2 = 1, .key_mean = 5, .key_spread = 4};
  for (const size_t d : {2, 8, 32}) {
    const double measured = frequency([&] { return 5 - 4 * on_sphere(d)[0] < 4.41; });
    EXPECT_NEAR(share("cell", {4.41F, 4.41F}, cell, cell, d), measured, 0.005);
  }
}

TEST_F(Geometry, SphericalCapAgreesWithMonteCarlo) {
  // Unit vectors at angle 0.6 from a centroid, a query at 0.8 from it, and a ball of angle 0.9.
  const auto chord2 = [](float angle) { return 2 - 2 * std::cos(angle); };
  const Cell cell{.distance2 = chord2(0.8F), .radius2 = chord2(0.6F), .centroid_norm = 1};
  for (const size_t d : {3, 8, 32}) {
    const double measured = frequency([&] {
      return std::cos(0.8) * std::cos(0.6) + std::sin(0.8) * std::sin(0.6) * on_sphere(d - 1)[0] >
             std::cos(0.9);
    });
    EXPECT_NEAR(share("spherical", {0, chord2(0.9F)}, cell, cell, d), measured, 0.005);
  }
}

TEST_F(Geometry, TheTableFollowsTheExactShares) {
  const probe::Caps caps({}, 128);
  for (const float dimension : {3.0F, 20.0F, 100.0F}) {
    for (const float t : {-0.3F, 0.0F, 0.11F, 0.3F}) {
      EXPECT_NEAR(caps.log_shares(dimension)(t), std::log(caps.geometry().share(t, dimension)),
                  0.1);
    }
  }
}

TEST_F(Geometry, TheEstimateRecoversAKnownDimension) {
  for (const size_t d : {2, 5, 20, 100}) {
    std::vector<probe::Neighbour> neighbours(5000);
    for (probe::Neighbour& n : neighbours)
      n.distance = static_cast<float>(std::pow(radius_in_ball(d), 2)) - 7;
    EXPECT_NEAR(probe::likely_dimension(neighbours, -7), d, 0.06 * static_cast<double>(d));
  }
}

TEST_F(Geometry, QueriesReportTheDimensionOfASubspace) {
  Data data{{20'000, 32}, {200, 32}};
  for (Vectors* rows : {&data.base, &data.queries}) {
    for (size_t i = 0; i < rows->values.size(); i += 8)
      rows->values[i] = std::normal_distribution<float>()(random_);
  }
  std::vector<double> dimensions;
  for (const QueryStats& query : search(*build(data), data.queries, 50, at(0.99F)).stats)
    dimensions.push_back(query.d_eff);
  EXPECT_NEAR(cli::mean(dimensions), 4, 0.4);
}

TEST(StopRule, QuakesNeverTrustsOneListAndOursDoes) {
  // Blobs far apart, one to a list: the first list holds every answer.
  Data data = mixture(12'800, 32, 256);
  const Vectors centres = Mixture(32).draw(128, 5);
  const IndexPtr index(faiss_aps::index_factory(32, "IVF128,APS"));
  for (Vectors* rows : {&data.base, &data.queries}) {
    for (size_t i = 0; i < rows->values.size(); ++i)
      rows->values[i] = rows->values[i] / 50 + centres.values[i % centres.values.size()];
  }
  adaptive(index).ivf().quantizer->add(128, centres[0]);
  index->train(data.base.n(), data.base[0]);
  index->add(data.base.n(), data.base[0]);
  warm(*index, data.queries, 10, at(0.9F));
  adaptive(index).learning = false;
  for (const QueryStats& query : search(*index, data.queries, 10, at(0.9F)).stats) {
    ASSERT_EQ(query.lists, 1);
    ASSERT_GT(query.estimated_recall, 0.9);
  }

  adaptive(index).set_probe_options(
      {find_geometry("quake"), DimensionSource::fixed, 0, StopRuleKind::quake});
  for (const QueryStats& query : search(*index, data.queries, 10, at(0.01F)).stats) {
    ASSERT_EQ(query.lists, 1);
    ASSERT_LT(query.estimated_recall, 1 / std::numbers::e);
  }
  for (const QueryStats& query : search(*index, data.queries, 10, at(0.37F)).stats)
    ASSERT_GT(query.lists, 1);
}

TEST(StopRule, EveryGeometryAndDimensionSourceKeepsThePromise) {
  struct Useless : CapGeometry {
    std::string name() const override { return "useless"; }
    void offsets(const Ball& /*ball*/, std::span<const Cell> /*cells*/,
                 std::span<float> out) const override {
      std::ranges::fill(out, NAN);
    }
  };
  Data data = mixture(20'000);
  normalise(data.base);
  normalise(data.queries);
  const IndexPtr index = build(data, "IVF128,APS0.9");
  const Truth truth = data.truth(10);
  for (const ProbeOptions& options :
       std::vector<ProbeOptions>{{find_geometry("bisector"), DimensionSource::per_query},
                                 {find_geometry("quake"), DimensionSource::fixed},
                                 {find_geometry("spherical")},
                                 {find_geometry("cell"), DimensionSource::fixed, 8},
                                 {std::make_shared<Useless>()}}) {
    adaptive(index).set_probe_options(options);
    const IndexPtr copy = loaded(saved(*index));
    const std::string name = options.geometry->name();
    EXPECT_TRUE(keeps_promise(warm_recalls(*index, data.queries, truth), 0.9)) << name;
    EXPECT_TRUE(keeps_promise(warm_recalls(*copy, data.queries, truth), 0.9)) << name;
    EXPECT_EQ(adaptive(copy).probe_options().geometry->name(), name == "useless" ? "cell" : name);
  }
  EXPECT_THAT(error_of([&] { adaptive(index).set_probe_options({find_geometry("typo")}); }),
              testing::HasSubstr("bisector"));
}

}  // namespace
}  // namespace faiss_aps::test
