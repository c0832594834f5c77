// The promise on data that breaks the assumptions behind the geometry, the sketch or k-means.
#include <numeric>
#include <random>

#include "tests/maintained.h"
#include "tests/walking.h"

namespace faiss_aps::test {
namespace {

struct Awkward {
  const char* name;
  size_t d;
  void (*bend)(Vectors& rows);  // applied to the base and to the queries
  size_t n = 2000;
};

void as_drawn(Vectors& /*rows*/) {}

template <class Change>
void each_value(Vectors& rows, Change change) {
  for (size_t i = 0; i < rows.values.size(); ++i)
    rows.values[i] = change(rows.values[i], i / rows.columns, i % rows.columns);
}

template <int Exponent>
void scaled(Vectors& rows) {
  each_value(rows, [](float v, size_t, size_t) { return v * std::pow(10.0F, Exponent); });
}

void far_away(Vectors& rows) {
  each_value(rows, [](float v, size_t, size_t) { return v + 1e5F; });
}

void constant_columns(Vectors& rows) {
  each_value(rows, [](float v, size_t, size_t column) { return column % 8 == 0 ? v : 100.0F; });
}

void one_loud_column(Vectors& rows) {
  each_value(rows, [](float v, size_t, size_t column) { return column == 3 ? 1000 * v : v; });
}

void few_huge_rows(Vectors& rows) {
  each_value(rows, [](float v, size_t row, size_t) { return row % 500 == 7 ? 1e6F * v : v; });
}

void lengths_over_six_decades(Vectors& rows) {
  each_value(rows, [](float v, size_t row, size_t) {
    return v * std::pow(10.0F, static_cast<float>(row % 61) / 10);
  });
}

void two_distant_halves(Vectors& rows) {
  each_value(rows, [](float v, size_t row, size_t) { return row % 2 == 0 ? v + 1e4F : v; });
}

void zeros_and_ones(Vectors& rows) {
  each_value(rows, [](float v, size_t, size_t) { return v > 0 ? 1.0F : 0.0F; });
}

void mostly_one_vector(Vectors& rows) {
  each_value(rows, [](float v, size_t row, size_t) { return row % 10 == 0 ? v : 0.5F; });
}

void all_one_vector(Vectors& rows) {
  each_value(rows, [](float, size_t, size_t) { return 0.5F; });
}

void sorted(Vectors& rows) {
  std::vector<size_t> order(rows.rows);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t row) { return rows[row][0]; });
  const Vectors before = rows;
  each_value(rows, [&](float, size_t row, size_t column) { return before[order[row]][column]; });
}

class AwkwardData : public testing::TestWithParam<Awkward> {
 protected:
  AwkwardData() {
    GetParam().bend(data_.base);
    GetParam().bend(data_.queries);
  }

  void expect_promise(const faiss::Index& index) const {
    const Truth truth = data_.truth(10);
    const Labels found = search(index, data_.queries, 10).labels;
    EXPECT_TRUE(reaches(truth.recalls(found), 0.9));
    EXPECT_THAT(found.values, testing::Each(testing::Ge(0)));
    EXPECT_EQ(loaded(saved(index))->ntotal, index.ntotal);
  }

  Data data_ = mixture(GetParam().n, GetParam().d, 400);
};

TEST_P(AwkwardData, UnderL2) { expect_promise(*build(data_, "IVF32,APS0.9")); }

TEST_P(AwkwardData, UnderInnerProduct) {
  data_.metric = faiss::METRIC_INNER_PRODUCT;
  expect_promise(*build(data_, "IVF32,APS0.9"));
}

TEST_P(AwkwardData, ArrivingInSmallBatchesUnderMaintenance) {
  const IndexPtr index = make_maintained(data_.base.d(), "Maintain,IVF,APS0.9");
  for (size_t first = 0; first < data_.base.rows; first += 200) index->add(200, data_.base[first]);
  EXPECT_TRUE(maintain(index.get()).finished);
  expect_promise(*index);
}

TEST_P(AwkwardData, AlongLinks) {
  for (const auto metric : {faiss::METRIC_L2, faiss::METRIC_INNER_PRODUCT}) {
    data_.metric = metric;
    expect_promise(*walking(data_, "IVF32,APS0.9,Links16"));
  }
}

TEST_P(AwkwardData, InCodesWithReranking) {
  const IndexPtr index = build(data_, "IVF32,PQ1x4np,APS0.9,Rerank");
  expect_promise(*index);
}

INSTANTIATE_TEST_SUITE_P(
    Every, AwkwardData,
    testing::Values(Awkward{"OneDimension", 1, as_drawn}, Awkward{"TwoDimensions", 2, as_drawn},
                    Awkward{"Dimension4096", 4096, as_drawn, 800}, Awkward{"Tiny", 24, scaled<-17>},
                    Awkward{"Huge", 24, scaled<16>}, Awkward{"FarFromTheOrigin", 24, far_away},
                    Awkward{"ConstantColumns", 24, constant_columns},
                    Awkward{"OneLoudColumn", 24, one_loud_column},
                    Awkward{"AFewHugeRows", 24, few_huge_rows},
                    Awkward{"LengthsOverSixDecades", 24, lengths_over_six_decades},
                    Awkward{"TwoDistantHalves", 24, two_distant_halves},
                    Awkward{"ZerosAndOnes", 24, zeros_and_ones},
                    Awkward{"MostlyOneVector", 24, mostly_one_vector},
                    Awkward{"AllOneVector", 24, all_one_vector}, Awkward{"Sorted", 24, sorted}),
    [](const auto& info) { return info.param.name; });

TEST(AwkwardLists, OneListOrMoreListsThanVectors) {
  const Data data = mixture(10'000, 8, 400);
  const Truth truth = data.truth(10);
  for (const idx_t nlist : {1, 65'536}) {
    const IndexPtr index(
        faiss_aps::index_factory(8, ("IVF" + std::to_string(nlist) + ",APS0.9").c_str()));
    adaptive(index).ivf().quantizer->add(nlist, Mixture(8).draw(nlist, 5)[0]);
    index->train(data.base.n(), data.base[0]);
    index->add(data.base.n(), data.base[0]);
    EXPECT_TRUE(reaches(truth.recalls(search(*index, data.queries, 10).labels), 0.9)) << nlist;
  }
}

TEST(AwkwardLists, TrainedOnlyOnTheStartOfSortedData) {
  Data data = mixture(12'000, 24, 400);
  sorted(data.base);
  const IndexPtr index(faiss_aps::index_factory(24, "IVF16,APS0.9"));
  index->train(700, data.base[0]);
  for (size_t first = 0; first < 12'000; first += 500) index->add(500, data.base[first]);
  EXPECT_TRUE(reaches(data.truth(10).recalls(search(*index, data.queries, 10).labels), 0.9));
}

TEST(AwkwardLists, HeavyDeletesDownToNothing) {
  Data data = mixture(20'000, 24, 400);
  sorted(data.base);  // so that whole regions go, and most queries are far from what is left
  for (const char* description : {"IVF128,APS0.9", "Maintain,IVF128,APS0.9"}) {
    const IndexPtr index = build(data, description);
    for (const idx_t left : {6000, 2000, 600, 200, 5, 0}) {
      index->remove_ids(faiss::IDSelectorRange(left, 20'000));
      search(*index, data.queries, 10);  // Such queries need their audits first.
      search(*index, data.queries, 10);
      EXPECT_TRUE(reaches(filtered_recalls(data, faiss::IDSelectorRange(0, left),
                                           search(*index, data.queries, 10).labels),
                          0.9))
          << description << " with " << left;
    }
  }
}

}  // namespace
}  // namespace faiss_aps::test
