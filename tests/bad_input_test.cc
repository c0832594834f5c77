#include <faiss/IndexFlat.h>
#include <faiss/index_factory.h>

#include <cfloat>
#include <cmath>
#include <typeinfo>

#include "tests/support.h"

namespace faiss_aps::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;

TEST(BadInput, NonFiniteRowsAreNamedAndChangeNothing) {
  const Data data = mixture(5000, 16);
  const IndexPtr index = build(data, "IVF16,APS");
  adaptive(index).learning = false;
  const auto before = saved(*index);
  const Answer clean = search(*index, data.queries, 10);
  for (const float value : {NAN, INFINITY, -INFINITY, 1e30F}) {
    Vectors rows = data.queries;
    rows[500][3] = value;
    const IndexPtr fresh(faiss_aps::index_factory(16, "IVF16,APS"));
    EXPECT_THAT(error_of([&] { fresh->train(rows.n(), rows[0]); }), HasSubstr("row 500"));
    EXPECT_FALSE(fresh->is_trained);
    EXPECT_THAT(error_of([&] { index->add(rows.n(), rows[0]); }),
                AllOf(HasSubstr("row 500"), HasSubstr("column 3")));
    EXPECT_THAT(error_of([&] { calibrate(index.get(), rows.n(), rows[0]); }), HasSubstr("row 500"));

    Answer answer = search(*index, rows, 10, SearchParametersAPS());
    EXPECT_EQ(answer.stats[500].status, QueryStatus::invalid_query);
    EXPECT_THAT(std::span(answer.labels[500], 10), Each(-1));
    std::copy_n(clean.labels[500], 10, answer.labels[500]);
    EXPECT_EQ(answer.labels.values, clean.labels.values);
    EXPECT_EQ(saved(*index), before);
  }
  EXPECT_EQ(statistics(index.get()).invalid, 4);
}

TEST(BadInput, ZeroVectorsStayZeroUnderCosine) {
  Data data = mixture(10'000, 32, 500);
  data.metric = faiss::METRIC_INNER_PRODUCT;
  for (size_t row = 0; row < data.base.rows; row += 100) std::fill_n(data.base[row], 32, 0.0F);
  const IndexPtr index = build(data, "L2norm,IVF64,APS");
  warm(*index, data.queries, 10);
  adaptive(index).learning = false;
  const Answer without = search(*index, data.queries, 10);
  std::fill_n(data.queries[0], 32, 0.0F);
  const Answer with = search(*index, data.queries, 10);
  EXPECT_THAT(std::span(with.distances[0], 10), Each(0));
  EXPECT_THAT(std::span(with.labels[0], 10), Each(testing::Ge(0)));
  EXPECT_EQ(with.labels.slice(1, 499).values, without.labels.slice(1, 499).values);
  normalise(data.base);
  EXPECT_TRUE(keeps_promise(data.truth(10).recalls(with.labels), 0.95));
}

TEST(BadInput, KAboveTheCountGivesAllAndThenPadding) {
  const Data data = mixture(600, 8, 3);
  const Answer answer = search(*build(data, "IVF8,APS"), data.queries, 700);
  EXPECT_THAT(std::span(answer.labels[2], 600),
              testing::UnorderedElementsAreArray(ids_from(0, 600)));
  EXPECT_THAT(std::span(answer.labels[2] + 600, 100), Each(-1));
  EXPECT_THAT(std::span(answer.distances[2] + 600, 100), Each(FLT_MAX));
}

TEST(BadInput, MisuseIsExplained) {
  const Data data = mixture(1000, 8, 1);
  const IndexPtr index(faiss_aps::index_factory(8, "IVF64,APS"));
  EXPECT_THAT(error_of([&] { search(*index, data.queries, 1); }), HasSubstr("not trained"));
  EXPECT_THAT(error_of([&] { index->add(1, data.base[0]); }), HasSubstr("not trained"));
  EXPECT_THAT(error_of([&] { index->train(63, data.base[0]); }),
              AllOf(HasSubstr("coarse quantizer"), HasSubstr("64")));
  index->train(1000, data.base[0]);
  EXPECT_EQ(search(*index, data.queries, 1).labels[0][0], -1);
  EXPECT_THAT(error_of([&] { search(*index, data.queries, 0); }), HasSubstr("k is 0"));
}

TEST(Factory, GivesOurClassOnlyForOurToken) {
  const auto type_of = [](const char* description) -> const std::type_info& {
    const IndexPtr index(faiss_aps::index_factory(8, description));
    const faiss::Index& made = *index;
    return typeid(made);
  };
  EXPECT_EQ(type_of("IVF4,APS"), typeid(IndexIVFFlatAPS));
  EXPECT_EQ(type_of("IVF4,Flat,APS0.5"), typeid(IndexIVFFlatAPS));
  EXPECT_EQ(type_of("IVF4,Flat"), typeid(faiss::IndexIVFFlat));
  EXPECT_EQ(
      get_recall_target(IndexPtr(faiss_aps::index_factory(8, "PCA8,IVF4,APS0.9,RFlat")).get()),
      0.9F);
}

TEST(Factory, RefusesWhatCannotWork) {
  const auto error = [](const char* description, int d = 8,
                        faiss::MetricType metric = faiss::METRIC_L2) {
    return error_of([&] { delete faiss_aps::index_factory(d, description, metric); });
  };
  EXPECT_THAT(error("IVF4,APS95"), HasSubstr("(0, 1]"));
  EXPECT_THAT(error("IVF4,APSx"), HasSubstr("APS0.9"));
  EXPECT_THAT(error("APS"), HasSubstr("after the IVF"));
  EXPECT_THAT(error("IVF4,APS,APS"), HasSubstr("once"));
  EXPECT_THAT(error("HNSW8,APS"), HasSubstr("IndexHNSWFlat"));
  EXPECT_THAT(error("IVF4,FlatDedup,APS"), HasSubstr("Dedup"));
  EXPECT_THAT(error("IVF4,APS", 20'000), HasSubstr("16384"));
  EXPECT_THAT(error("IVF4,APS", 8, faiss::METRIC_L1), HasSubstr("METRIC_L2"));
}

TEST(Upgrade, CopiesNoListAndMeetsTheTarget) {
  const Data data = mixture();
  IndexPtr stock = build(data, "IVF128,Flat");
  const uint8_t* codes = dynamic_cast<faiss::IndexIVF&>(*stock).invlists->get_codes(0);
  const IndexPtr index(upgrade(stock.release()));
  EXPECT_EQ(adaptive(index).ivf().invlists->get_codes(0), codes);
  EXPECT_TRUE(keeps_promise(warm_recalls(*index, data.queries, data.truth(10)), 0.95));
  EXPECT_EQ(upgrade(index.get()), index.get());

  faiss::IndexFlatL2 flat(8);
  EXPECT_THAT(error_of([&] { upgrade(&flat); }), HasSubstr("IndexFlatL2"));
}

}  // namespace
}  // namespace faiss_aps::test
