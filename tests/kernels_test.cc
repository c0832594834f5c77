// Each kernel, on each SIMD target that this CPU has, against plain arithmetic.
#include <faiss/impl/ProductQuantizer.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <ranges>

#include "faiss_ext/scan/code_scan.h"
#include "faiss_ext/scan/codeword_search.h"
#include "faiss_ext/scan/detail.h"
#include "faiss_ext/scan/distance.h"
#include "faiss_ext/scan/id_tests.h"
#include "faiss_ext/scan/narrow_floats.h"
#include "faiss_ext/scan/rotation.h"
#include "faiss_ext/scan/router.h"
#include "faiss_ext/scan/rows.h"
#include "faiss_ext/scan/selection.h"
#include "faiss_ext/scan/sketch.h"
#include "tests/support.h"

namespace faiss_aps::test {
namespace {

class Kernels : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  Vectors gaussian(size_t rows, size_t columns) {
    Vectors made(rows, columns);
    std::normal_distribution<float> normal;
    for (float& v : made.values) v = normal(random_);
    return made;
  }

  std::mt19937 random_;
};

INSTANTIATE_TEST_SUITE_P(EveryTarget, Kernels,
                         testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& info) { return hwy::TargetName(info.param); });

double plain_dot(const float* a, const float* b, size_t d) {
  return std::inner_product(a, a + d, b, 0.0, std::plus(),
                            [](double x, double y) { return x * y; });
}

double plain_distance(const float* a, const float* b, size_t d) {
  return plain_dot(a, a, d) + plain_dot(b, b, d) - 2 * plain_dot(a, b, d);
}

TEST_P(Kernels, DistancesAreExact) {
  EXPECT_STREQ(scan::simd_target(), hwy::TargetName(GetParam()));
  for (const size_t d : {1, 3, 16, 31, 33, 300}) {
    const Vectors x = gaussian(2, d);
    EXPECT_NEAR(scan::dot(x[0], x[1], d), plain_dot(x[0], x[1], d), 1e-4);
    EXPECT_NEAR(scan::squared_distance(x[0], x[1], d), plain_distance(x[0], x[1], d), 1e-3);
  }
}

TEST_P(Kernels, RotationKeepsProductsAndSpreadsAnAxis) {
  for (const size_t d : {1, 64, 100, 496, 784}) {
    const scan::Rotation rotation(d);
    const size_t width = rotation.width();
    Vectors x = gaussian(3, d);
    std::fill_n(x[2], d, 0.0F);
    x[2][0] = 1;
    Vectors turned(3, width);
    for (size_t i = 0; i < 3; ++i) rotation.apply(x[i], x[0], 0, turned[i]);
    EXPECT_NEAR(plain_dot(turned[0], turned[1], width), plain_dot(x[0], x[1], d), 1e-3);
    EXPECT_LT(*std::max_element(turned[2], turned[3]), 5 / std::sqrt(width));
    rotation.apply(x[0], x[1], 1, turned[0]);
    EXPECT_NEAR(plain_dot(turned[0], turned[0], width), plain_distance(x[0], x[1], d), 1e-2);
  }
}

// The estimate f <u, s>, in plain arithmetic.
double plain_estimate(const float* u, const float* r, size_t width) {
  double l1 = 0;
  double signed_sum = 0;
  for (size_t j = 0; j < width; ++j) {
    l1 += std::abs(r[j]);
    signed_sum += r[j] > 0 ? u[j] : -u[j];
  }
  return plain_dot(r, r, width) / l1 * signed_sum;
}

TEST_P(Kernels, SketchScanMatchesTheFormulaThroughGrowthAndShrinking) {
  for (const size_t width : {64, 80, 304, 1024}) {
    const Vectors rows = gaussian(200, width);
    const Vectors ends = gaussian(2, width);
    std::vector<float> u(width);
    for (size_t j = 0; j < width; ++j) u[j] = ends[0][j] - 0.5F * ends[1][j];
    scan::SketchQuery query(width);
    EXPECT_NEAR(query.set(ends[0], ends[1], 0.5F), plain_dot(u.data(), u.data(), width), 1e-2);

    scan::Sketch sketch(width);
    std::vector<size_t> held;  // which row each slot holds
    for (const size_t size : {1, 17, 64, 65, 200, 130, 70, 15, 0, 90}) {
      if (size > 1 && size < held.size()) {
        sketch.copy(held.size() - 1, 1);
        held[1] = held.back();
      }
      sketch.resize(size);
      for (size_t i = held.size(); i < size; ++i) {
        sketch.set(i, rows[i], static_cast<float>(i));
        held.push_back(i);
      }
      held.resize(size);
      scan::Shortlist all;
      query.scan(sketch, size, {7, 3, 2}, 1, INFINITY, all);
      ASSERT_EQ(all.size, size);
      for (size_t i = 0; i < size; ++i) {
        const double expected =
            7 + 3.0 * held[i] - 2 * plain_estimate(u.data(), rows[held[i]], width);
        ASSERT_NEAR(all.lower[i] + all.error[i], expected, 0.6 * all.error[i])
            << width << " " << size;
      }
      scan::Shortlist some;
      query.scan(sketch, size / 2, {7, 3, 2}, 1, 50, some);
      EXPECT_EQ(some.size, std::count_if(all.lower.data(), all.lower.data() + size / 2,
                                         [](float v) { return v < 50; }));
    }
  }
}

TEST_P(Kernels, SketchErrorIsAsStated) {
  const Vectors rows = gaussian(4000, 128);
  const Vectors u = gaussian(1, 128);
  scan::Sketch sketch(128);
  sketch.resize(rows.rows);
  for (size_t i = 0; i < rows.rows; ++i) sketch.set(i, rows[i], 0);
  scan::SketchQuery query(128);
  query.set(u[0], u[0], 0);
  scan::Shortlist all;
  query.scan(sketch, rows.rows, {0, 0, 1}, 0, INFINITY, all);
  double squares = 0;
  for (size_t i = 0; i < rows.rows; ++i)
    squares += std::pow((all.lower[i] + plain_dot(u[0], rows[i], 128)) / all.error[i], 2);
  EXPECT_NEAR(std::sqrt(squares / 4000), 1, 0.05);
}

TEST_P(Kernels, DetailsHalveTheErrorWithoutBias) {
  constexpr size_t kFirst = 100;
  for (const size_t width : {128, 304}) {
    Vectors rows = gaussian(3000, width);
    const Vectors ends = gaussian(2, width);
    std::vector<float> u(width);
    for (size_t j = 0; j < width; ++j) u[j] = ends[0][j] - 0.5F * ends[1][j];
    // Like true neighbours, they lean towards the query.
    for (size_t i = 0; i < rows.values.size(); ++i) rows.values[i] += 0.5F * u[i % width];
    scan::Sketch sketch(width);
    scan::Details details(width, kFirst);
    sketch.resize(rows.rows + 1);
    details.resize(rows.rows + 1);
    for (size_t i = 0; i < rows.rows; ++i) {  // Each gets to its place by a copy.
      details.set(rows.rows, rows[i], sketch.set(i, rows[i], 0));
      details.copy(rows.rows, i);
    }
    scan::SketchQuery rough(width);
    rough.set(ends[0], ends[1], 0.5F);
    scan::Shortlist all;
    rough.scan(sketch, rows.rows, {0, 0, 1}, 0, INFINITY, all);
    scan::DetailQuery close(width);
    close.set(ends[0], ends[1], 0.5F);
    std::vector<float> drops(rows.rows - kFirst);
    close.project(details, std::span(all.offset).subspan(kFirst, drops.size()), drops.data());

    double sum = 0;
    double squares = 0;
    for (size_t i = kFirst; i < rows.rows; ++i) {
      const double off =
          (all.lower[i] + plain_dot(u.data(), rows[i], width)) / all.error[i] - drops[i - kFirst];
      sum += off;
      squares += off * off;
    }
    EXPECT_NEAR(sum / drops.size(), 0, 0.1) << width;
    EXPECT_NEAR(std::sqrt(squares / drops.size()), 0.5, 0.04) << width;
  }
}

TEST_P(Kernels, RowsGiveTheSketchsEstimateInAnyOrder) {
  for (const size_t width : {64, 304, 784}) {
    const Vectors residuals = gaussian(75, width);
    const Vectors ends = gaussian(2, width);
    const size_t stride = scan::Row::bytes(width);
    scan::Aligned<uint8_t> rows(residuals.rows * stride);
    scan::Sketch sketch(width);
    sketch.resize(residuals.rows);
    std::vector<uint32_t> handles;
    for (size_t i = 0; i < residuals.rows; ++i) {
      auto& row = *reinterpret_cast<scan::Row*>(&rows[i * stride]);
      row.term = 2 * scan::encode_row(residuals[i], ends[1], width, row);
      sketch.set(i, residuals[i], 0);
      handles.push_back(7 * i % residuals.rows);
    }
    scan::SketchQuery tables(width);
    const float u2 = tables.set(ends[0], ends[1], 1);
    scan::Shortlist expected;
    tables.scan(sketch, residuals.rows, {u2, 1, 2}, 0, INFINITY, expected);

    scan::RowQuery query(width);
    query.set({ends[0], width}, false);
    const uint32_t number = 0;
    scan::Shortlist found;
    query.estimate({rows.data(), stride, &number, &u2}, handles, 0, INFINITY, found);
    ASSERT_EQ(found.size, handles.size());
    for (size_t i = 0; i < found.size; ++i) {
      ASSERT_EQ(found.offset[i], handles[i]);
      const float error = expected.error[handles[i]];
      EXPECT_NEAR(found.lower[i], expected.lower[handles[i]], 0.6 * error) << width;
      EXPECT_NEAR(found.error[i], error, 0.01 * error);
    }
    scan::Shortlist below;
    query.estimate({rows.data(), stride, &number, &u2}, handles, 0, u2, below);
    EXPECT_EQ(below.size, std::ranges::count_if(std::span(found.lower).first(found.size),
                                                [&](float x) { return x < u2; }));
  }
}

TEST_P(Kernels, CodeScanMatchesDecodedVectors) {
  for (const auto& [parts, bits] : {std::pair{1, 8},
                                    {16, 8},
                                    {37, 8},
                                    {300, 8},
                                    {1, 4},
                                    {32, 4},
                                    {75, 4},
                                    {5, 1},
                                    {7, 6},
                                    {3, 12}}) {
    const size_t d = 2 * parts;
    faiss::ProductQuantizer pq(d, parts, bits);
    pq.centroids = gaussian(pq.ksub, d).values;
    const Vectors x = gaussian(150, d);
    std::vector<uint8_t> codes(x.rows * pq.code_size);
    pq.compute_codes(x[0], codes.data(), x.rows);
    const scan::Codebook book(pq.centroids.data(), d, parts, bits);
    scan::CodeQuery query(book);
    query.set(x[0], std::vector<float>(d).data(), -2);
    const std::vector<float> terms = gaussian(1, x.rows).values;
    scan::Shortlist all;
    query.scan(codes.data(), x.rows, terms.data(), 5, 1, 0, INFINITY, all);
    ASSERT_EQ(all.size, x.rows);
    std::vector<float> y(d);
    for (size_t i = 0; i < x.rows; ++i) {
      pq.decode(&codes[i * pq.code_size], y.data());
      const double product = plain_dot(x[0], y.data(), d) - plain_dot(x[0], book.mean.data(), d);
      ASSERT_NEAR(all.lower[i], 4 + terms[i] - 2 * product, 5 * query.rounding_error())
          << parts << "x" << bits;
    }
  }
}

TEST_P(Kernels, CodewordSearchFindsTheNearest) {
  constexpr size_t kParts = 3;
  constexpr size_t kLength = 5;
  for (const size_t count : {2, 16, 40, 256}) {
    const Vectors words = gaussian(kParts * count, kLength);
    const scan::CodewordSearch search(words[0], kParts * kLength, kParts, count);
    constexpr size_t kRows = 51;  // Some are left over from any batch.
    const Vectors x = gaussian(kRows * kParts, kLength);
    std::vector<uint32_t> found(x.rows);
    search.nearest(kRows, x[0], found.data());
    for (size_t at = 0; at < found.size(); ++at) {
      const auto distance = [&](size_t i) {
        return plain_distance(x[at], words[at % kParts * count + i], kLength);
      };
      EXPECT_EQ(found[at], std::ranges::min(std::views::iota(size_t{0}, count), {}, distance));
    }
  }
}

TEST_P(Kernels, NarrowedVectorsComeBackClose) {
  for (const auto& [width, tolerance] : {std::pair{1, 0.03F}, {2, 0.003F}}) {
    const Vectors x = gaussian(2, 45);
    std::vector<uint8_t> narrowed(scan::narrowed_bytes(45, width));
    std::vector<float> back(45);
    scan::narrow_vector(x[0], x[1], 45, width, narrowed.data());
    scan::widen_vector(narrowed.data(), x[1], 45, width, back.data());
    EXPECT_THAT(back, testing::Pointwise(testing::FloatNear(tolerance), x.slice(0, 1).values));
  }
}

TEST_P(Kernels, RouterIsCloseAndAssignsExactly) {
  for (const size_t d : {2, 30, 129}) {
    // Two tight groups, far apart: 8 bits alone cannot tell the centroids of a group apart.
    Vectors centroids = gaussian(150, d);
    Vectors x = gaussian(41, d);
    for (Vectors* rows : {&centroids, &x}) {
      for (size_t i = 0; d == 30 && i < rows->rows; i += 2) (*rows)[i][0] += 3000;
    }
    const scan::Router router(centroids[0], centroids.rows, d);
    scan::Router::Scratch scratch;
    std::vector<int64_t> nearest(x.rows);
    std::vector<float> least(x.rows);
    router.assign(x.rows, x[0], nearest.data(), least.data(), scratch);
    for (size_t i = 0; i < x.rows; ++i) {
      const auto distances = router.distances(x[i], scratch);
      for (size_t c = 0; c < centroids.rows; ++c) {
        const double exact = plain_distance(x[i], centroids[c], d);
        ASSERT_NEAR(distances[c], exact, 0.12 * exact + 1e-4);
        ASSERT_LE(plain_distance(x[i], centroids[nearest[i]], d), exact + 1e-4);
      }
    }
  }
}

TEST_P(Kernels, SelectionHandsOutKeysInOrder) {
  for (const size_t n : {0, 1, 15, 100, 1000}) {
    std::vector<float> keys = gaussian(1, n).values;
    for (size_t i = 0; i + 1 < n; i += 7) keys[i] = i % 2 == 0 ? INFINITY : 0.25F;
    scan::Selection selection;
    selection.reset(keys);
    std::vector<float> taken;
    for (auto batch = selection.next(9, INFINITY); !batch.empty();
         batch = selection.next(9, INFINITY)) {
      for (const uint32_t i : batch) taken.push_back(keys[i]);
    }
    std::erase(keys, INFINITY);
    std::ranges::sort(keys);
    EXPECT_EQ(taken, keys);
  }
}

TEST_P(Kernels, IdTestsAgreeWithFaiss) {
  std::vector<int64_t> ids(333);
  for (int64_t& id : ids) id = static_cast<int64_t>(random_() % 1000) - 50;
  std::vector<uint8_t> bits(101);
  for (uint8_t& byte : bits) byte = random_();
  std::vector<uint32_t> passed(ids.size() + 16);
  const auto expect = [&](const faiss::IDSelector& selector, size_t count) {
    std::vector<uint32_t> expected;
    for (uint32_t i = 0; i < ids.size(); ++i) {
      if (selector.is_member(ids[i])) expected.push_back(i);
    }
    EXPECT_THAT(std::span(passed).first(count), testing::ElementsAreArray(expected));
  };
  expect(faiss::IDSelectorRange(-10, 400), scan::select_in_range(ids, -10, 400, passed.data()));
  expect(faiss::IDSelectorBitmap(bits.size(), bits.data()),
         scan::select_in_bitmap(ids, -1, bits, passed.data()));
}

TEST_P(Kernels, AnIndexKeepsItsPromise) {
  const Data data = mixture(10'000, 40, 500);
  EXPECT_TRUE(keeps_promise(warm_recalls(*build(data), data.queries, data.truth(10)), 0.95));
}

}  // namespace
}  // namespace faiss_aps::test
