// The ends of the ranges of values, ids and settings: each is kept, or refused with its cause.
#include <absl/strings/str_cat.h>
#include <faiss/IndexFlat.h>
#include <faiss/IndexIDMap.h>
#include <faiss/IndexIVFPQ.h>

#include <cmath>
#include <random>

#include "tests/maintained.h"

namespace faiss_aps::test {
namespace {

using testing::HasSubstr;
constexpr size_t kD = 16;

Vectors gauss(size_t n, uint32_t seed = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Vectors rows(n, kD);
  for (float& value : rows.values) value = normal(random);
  return rows;
}

bool holds(const std::vector<uint8_t>& file, const float* row) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(row);
  return !std::ranges::search(file, std::span(bytes, kD * sizeof(float))).empty();
}

TEST(Extremes, EachValueAndIdIsFoundOrRefusedByRow) {
  const Vectors base = gauss(4200);
  for (const char* description :
       {"Maintain,IVF,APS", "Maintain,IVF,SQfp16", "Maintain,IVF,SQbf16", "Maintain,IVF,SQ8",
        "Maintain,IVF,PQ4x4,APS", "Maintain,IVF,PQ4x4fs", "Maintain,IVF,PQ4x4,APS,Rerank(SQfp16)",
        "Maintain,IVF,PQ4x4,APS,Rerank(SQ8)"}) {
    const IndexPtr index = make_maintained(kD, description);
    std::vector<idx_t> kept;
    idx_t low = std::numeric_limits<idx_t>::min();
    idx_t high = std::numeric_limits<idx_t>::max();
    for (const auto& [first, count] : {std::pair<size_t, size_t>{0, 100}, {100, 4100}}) {
      index->add_with_ids(count, base[first], ids_from(first, count).data());
      for (const float value : {1e-40F, 3e4F, 1e5F, -1e9F, 9e17F}) {
        Vectors rows(2, kD);
        rows[1][3] = value;
        const std::array ids{low++, high--};
        try {
          index->add_with_ids(2, rows[0], ids.data());
          kept.insert(kept.end(), ids.begin(), ids.end());
        } catch (const faiss::FaissException& error) {
          EXPECT_THAT(error.what(), HasSubstr("row 1")) << description << value;
        }
      }
      const Answer all = search(*loaded(saved(*index)), base.slice(0, 1), index->ntotal);
      ASSERT_EQ(index->ntotal, first + count + kept.size()) << description;
      for (const idx_t id : kept)
        EXPECT_EQ(std::ranges::count(all.labels.values, id), 1) << description << id;
    }
  }
}

TEST(Extremes, EachValueSurvivesEachTransformOrIsRefusedByRow) {
  const Vectors base = gauss(300);
  for (const char* prefix : {"L2norm", "RR16,L2norm", "PCA8", "PCAW16", "ITQ", "Pad20"}) {
    const IndexPtr made(
        faiss_aps::index_factory(kD, absl::StrCat("Maintain,", prefix, ",IVF,APS").c_str()));
    Vectors bad = base.slice(0, base.rows);
    bad[1][3] = 1e20F;
    EXPECT_THAT(error_of([&] { made->train(bad.n(), bad[0]); }), HasSubstr("row 1")) << prefix;
    made->train(base.n(), base[0]);
    made->add(base.n(), base[0]);
    const IndexPtr index = loaded(saved(*made));
    EXPECT_THAT(error_of([&] { index->add(2, bad[0]); }), HasSubstr("row 1")) << prefix;
    ASSERT_EQ(index->ntotal, base.n());
    for (const float length : {1e-40F, 1e-25F, 1e16F}) {
      Vectors row = gauss(1, index->ntotal);
      const Vectors direction = row.slice(0, 1);
      for (float& value : row.values) value *= length;
      index->add(1, row[0]);
      const bool by_direction = std::string_view(prefix).ends_with("L2norm");
      const Answer found = search(*index, by_direction ? direction : row, 2, at(1));
      // Two very short rows are as near as floats can tell, unless they are normalised.
      EXPECT_THAT(std::span(found.labels[0], by_direction ? 1 : 2),
                  testing::Contains(index->ntotal - 1))
          << prefix << length;
    }
  }
}

TEST(Extremes, CodesHoldShortVectorsAsWellAsOthersByInnerProduct) {
  Data data{gauss(4200), gauss(300, 2), faiss::METRIC_INNER_PRODUCT};
  normalise(data.base);
  const Truth truth = data.truth(10);
  for (const char* description : {"Maintain,IVF,SQ8", "IVF16,PQ8x4np,APS"}) {
    const auto recall = [&](float length) {
      Data scaled{data.base.slice(0, data.base.rows), {}, data.metric};
      for (float& value : scaled.base.values) value *= length;
      const IndexPtr index = loaded(saved(*build(scaled, description)));
      return cli::mean(truth.recalls(search(*index, data.queries, 10).labels));
    };
    EXPECT_GE(recall(0.01F), recall(1) - 0.03) << description;
  }
}

TEST(Extremes, AMergeRefusesIdsThatOverflow) {
  for (const char* description : {"IVF4,APS", "Maintain,IVF,APS"}) {
    const IndexPtr source = build({gauss(200)}, description);
    const IndexPtr merged(faiss_aps::clone_index(source.get()));
    (*merged).reset();
    EXPECT_THAT(error_of([&] { merged->merge_from(*source, std::numeric_limits<idx_t>::max()); }),
                HasSubstr("no valid id"));
    EXPECT_EQ(source->ntotal, 200);
  }
}

TEST(Extremes, CodesThatAreTooWideAreRefusedAtOnce) {
  for (const char* description : {"Maintain,IVF,PQ8x24np,APS", "Maintain,IVF,RQ1x4_2x24"})
    EXPECT_THAT(error_of([&] { make_maintained(kD, description); }), HasSubstr("24 bits"));
  faiss::IndexFlatL2 quantizer(kD);
  EXPECT_THAT(error_of([&] { IndexIVFPQAPS(&quantizer, kD, 4, 8, 24); }), HasSubstr("24 bits"));
}

TEST(Training, IsNotPolysemous) {
  const auto codebook = [](const char* description) {
    return dynamic_cast<faiss::IndexIVFPQ&>(*build({gauss(1000)}, description)).pq.centroids;
  };
  EXPECT_EQ(codebook("IVF4,PQ4x6,APS"), codebook("IVF4,PQ4x6np,APS"));
}

TEST(Removal, TheCallersOwnTranslatedSelectorLeavesIdsAsTheyAre) {
  const Data data{gauss(1000)};
  const std::vector<idx_t> table = ids_from(5000, 1000);
  const faiss::IDSelectorRange first_ten(5000, 5010);
  for (const char* description : {"IVF8,APS", "Maintain,IVF,APS"}) {
    const IndexPtr bare = build(data, description);
    const IndexPtr inner(faiss_aps::clone_index(bare.get()));
    EXPECT_EQ(bare->remove_ids(faiss::IDSelectorTranslated(table, &first_ten)), 10);
    EXPECT_EQ(search(*bare, data.base.slice(500, 1), 1).labels[0][0], 500);

    (*inner).reset();
    faiss::IndexIDMap map(inner.get());
    map.add_with_ids(1000, data.base[0], table.data());
    EXPECT_EQ(map.remove_ids(first_ten), 10);
    EXPECT_EQ(search(map, data.base.slice(500, 1), 1).labels[0][0], 5500);
  }
}

TEST(Removal, AVectorThatWasACentroidLeavesTheFile) {
  Data data{gauss(6000), gauss(200, 2)};
  for (size_t j = 0; j < kD; ++j) data.base[j][j] += 200;  // Some get a cluster to themselves.
  for (const char* description :
       {"IVF64,APS", "IVF64_HNSW8,APS", "Maintain,IVF64,APS", "IVF64,PQ16x4,APS"}) {
    const IndexPtr index = build(data, description);
    const IndexPtr emptied(faiss_aps::clone_index(index.get()));
    const std::vector<uint8_t> centroids = saved(*adaptive(index).ivf().quantizer);
    const auto count_in = [&](const std::vector<uint8_t>& file) {
      return std::ranges::count_if(ids_from(0, kD),
                                   [&](idx_t row) { return holds(file, data.base[row]); });
    };
    ASSERT_GT(count_in(centroids), 0) << description;
    index->remove_ids(faiss::IDSelectorRange(0, kD));
    EXPECT_EQ(count_in(saved(*index)), 0) << description;
    EXPECT_EQ(search(*index, data.base.slice(99, 1), 1).labels[0][0], 99);
    (*emptied).reset();
    EXPECT_EQ(count_in(saved(*emptied)), 0) << description;
  }
  // The first vector of a maintained index is its first centroid.
  const IndexPtr index = make_maintained(kD, "Maintain,IVF,APS");
  for (size_t row = 0; row < 3; ++row) index->add(1, data.base[row]);
  for (idx_t id = 0; id < 3; ++id) {
    maintained(index).upsert(1, data.queries[id], &id);
    EXPECT_FALSE(holds(saved(*index), data.base[id]));
    EXPECT_EQ(search(*index, data.queries.slice(id, 1), 1).labels[0][0], id);
  }
}

TEST(Nprobe, StaysAsTheUserSetIt) {
  const Vectors base = gauss(10'000);
  for (const size_t nlist : {4, 16, 64}) {
    const IndexPtr index(faiss_aps::index_factory(kD, absl::StrCat("IVF", nlist, ",APS").c_str()));
    index->train(base.n(), base[0]);
    index->add(100, base[0]);
    faiss::IndexIVF& ivf = adaptive(index).ivf();
    if (ivf.nprobe == nlist) adaptive(index).set_nprobe(nlist);
    EXPECT_TRUE(nlist == 4 || ivf.nprobe < nlist);
    ivf.nprobe = nlist;
    index->add(base.n(), base[0]);
    EXPECT_EQ(ivf.nprobe, nlist);
    EXPECT_EQ(search(*index, base.slice(0, 1), 1, at(0.5F)).stats[0].lists, nlist);
  }
}

TEST(Statistics, ARecallThatWasNotMeasuredIsAbsent) {
  const Statistics fresh = statistics(build({gauss(1000)}, "IVF8,APS").get());
  EXPECT_TRUE(std::isnan(fresh.audited.mean));
  EXPECT_TRUE(std::isnan(fresh.estimated_recall));
}

TEST(Maintenance, ListsOfResidualCodesStayLevelUnderDrift) {
  const IndexPtr index = make_maintained(kD, "Maintain,IVF,PQ16x4,APS");
  size_t early = 0;
  for (idx_t step = 0; step < 50; ++step) {
    Vectors rows = gauss(1000, step);
    for (size_t row = 0; row < rows.rows; ++row) rows[row][0] += 4 * static_cast<float>(step);
    index->add(1000, rows[0]);
    index->remove_ids(faiss::IDSelectorRange(0, 1000 * std::max<idx_t>(0, step - 9)));
    if (step < 20) early = std::max(early, adaptive(index).ivf().nlist);
  }
  const ListHealth health = statistics(index.get()).list_health;
  EXPECT_LE(health.lists, early + early / 4);
  EXPECT_LE(health.empty, health.lists / 3);
}

}  // namespace
}  // namespace faiss_aps::test
