// Product-quantizer codes: their ceiling, and re-ranking past it.
#include <faiss/IndexFlat.h>
#include <faiss/clone_index.h>
#include <faiss/impl/AuxIndexStructures.h>

#include <ranges>

#include "tests/support.h"

namespace faiss_aps::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

Answer search_all_lists(const faiss::Index& index, const Vectors& queries, size_t k) {
  faiss::SearchParametersIVF params;
  params.nprobe = 1 << 20;
  return search(index, queries, k, &params);
}

Ceiling ceiling_of(const IndexPtr& index) {
  return statistics(index.get()).ceiling.value_or(Ceiling{.recall = -1});
}

TEST(Pq, AScanOfAllListsAgreesWithStockAtAnyWidth) {
  Data data = mixture(3000, 24, 30);
  for (const auto& [parts, bits, residual, metric] : {std::tuple{6, 8, true, faiss::METRIC_L2},
                                                      {24, 8, false, faiss::METRIC_INNER_PRODUCT},
                                                      {3, 4, false, faiss::METRIC_L2},
                                                      {24, 4, true, faiss::METRIC_INNER_PRODUCT},
                                                      {8, 3, true, faiss::METRIC_L2},
                                                      {2, 10, true, faiss::METRIC_L2}}) {
    faiss::IndexFlat quantizer(24, metric);
    IndexIVFPQAPS index(&quantizer, 24, 16, parts, bits, metric);
    index.by_residual = residual;
    index.pq.cp.niter = 3;
    index.train(data.base.n(), data.base[0]);
    index.add(data.base.n(), data.base[0]);
    const Answer stock = search_all_lists(*IndexPtr(faiss::clone_index(&index)), data.queries, 20);
    EXPECT_THAT(search_all_lists(index, data.queries, 20).distances.values,
                testing::Pointwise(testing::FloatNear(1e-3F), stock.distances.values))
        << parts << "x" << bits;

    // Our encoder gives FAISS's codes.
    std::vector<uint8_t> code(index.code_size);
    for (idx_t list = 0; list < 16; ++list) {
      for (size_t i = 0; i < index.get_list_size(list); i += 7) {
        std::ranges::fill(code, 0);
        index.encode_vectors(1, data.base[index.invlists->get_single_id(list, i)], &list,
                             code.data());
        ASSERT_TRUE(std::equal(code.begin(), code.end(), index.invlists->get_single_code(list, i)));
      }
    }
  }
}

TEST(Pq, ATargetAboveTheCeilingIsRefusedAndOneBelowIsMet) {
  const Data data = mixture(50'000, 128);
  const IndexPtr index = build(data, "IVF128,PQ4np,APS");
  const Truth truth = data.truth(100);
  const double measured =
      cli::mean(truth.recalls(search_all_lists(*index, data.queries, 10).labels));
  EXPECT_NEAR(ceiling_of(index).recall, measured, 0.02);
  const auto refusal =
      AllOf(HasSubstr("ceiling"), HasSubstr(std::to_string(ceiling_of(index).recall).substr(0, 3)),
            HasSubstr("Rerank"));
  EXPECT_THAT(error_of([&] { set_recall_target(index.get(), 0.95F); }), refusal);
  EXPECT_THAT(error_of([&] { search(*index, data.queries, 10, at(0.95F)); }), refusal);

  warm(*index, data.queries, 10);
  const Answer unnamed = search(*index, data.queries, 10, SearchParametersAPS());
  EXPECT_TRUE(keeps_promise(truth.recalls(unnamed.labels), 0.95 * measured));
  EXPECT_LT(unnamed.mean_vectors_read(), 5000);
  const Statistics stats = statistics(index.get());
  EXPECT_EQ(stats.reference, "original vectors, for queries like the stored vectors");
  EXPECT_NEAR(1 - ceiling_of(index).lost_to_codes - ceiling_of(index).lost_to_lists,
              cli::mean(truth.recalls(unnamed.labels)), 0.025);

  const auto lower = static_cast<float>(0.8 * measured);
  for (const size_t k : {10, 100})
    EXPECT_TRUE(reaches(truth.recalls(search(*index, data.queries, k, at(lower)).labels), lower))
        << k;
}

TEST(Pq, ATargetNamedBeforeTheDataIsRefusedAtTheFirstSearch) {
  const Data data = mixture(10'000, 32, 10);
  const IndexPtr index = build(data, "IVF32,PQ2np,APS0.95");
  EXPECT_THAT(error_of([&] { search(*index, data.queries, 10); }), HasSubstr("ceiling"));
}

TEST(Pq, ACeilingThatSinksIsReportedAndSearchesGoOn) {
  const Data data = mixture(40'000, 32);
  const IndexPtr index = build({data.base.slice(0, 2000)}, "IVF32,PQ8np,APS");
  const float target = ceiling_of(index).recall - 0.01F;
  set_recall_target(index.get(), target);
  for (size_t first = 2000; first < 40'000; first += 9500) index->add(9500, data.base[first]);
  const double recall = cli::mean(data.truth(10).recalls(search(*index, data.queries, 10).labels));
  EXPECT_TRUE(ceiling_of(index).below_target);
  EXPECT_NEAR(ceiling_of(index).recall, recall, 0.025);
}

TEST(Pq, TheCeilingFollowsTurnoverAndSurvivesSaving) {
  const Mixture source(32);
  Data data{source.draw(20'000, 1), source.draw(1000, 2)};
  IndexPtr index = build(data, "IDMap,IVF64,PQ8np,APS");
  const Vectors fresh = source.draw(10'000, 3);
  for (size_t first = 0; first < 10'000; first += 2500) {
    index->remove_ids(
        faiss::IDSelectorRange(static_cast<idx_t>(first), static_cast<idx_t>(first) + 2500));
    index->add_with_ids(2500, fresh[first], ids_from(static_cast<idx_t>(first), 2500).data());
    if (first == 2500) index = loaded(saved(*index));
  }
  std::ranges::copy(fresh.values, data.base[0]);
  EXPECT_NEAR(ceiling_of(index).recall,
              cli::mean(data.truth(10).recalls(search_all_lists(*index, data.queries, 10).labels)),
              0.02);

  // The standing queries are made from stored vectors, so they must leave the file with them.
  index->remove_ids(faiss::IDSelectorAll());
  EXPECT_LT(saved(*index).size(), 50'000);
}

TEST(Pq, ShortVectorsLeaveTheFileTooAndUnseenOnesEndTheCeiling) {
  Data data = mixture(5000, 32, 1);
  data.metric = faiss::METRIC_INNER_PRODUCT;
  for (size_t i = 0; i < data.base.values.size(); ++i)
    data.base.values[i] *= 1 + static_cast<float>(i / 32 % 8);
  const IndexPtr index = build(data, "IVF16,PQ4np,APS");
  const IndexPtr merged(faiss_aps::clone_index(index.get()));
  merged->merge_from(*IndexPtr(faiss::clone_index(index.get())), 5000);
  EXPECT_THAT(statistics(merged.get()).reference, HasSubstr("codes"));
  index->remove_ids(faiss::IDSelectorAll());
  EXPECT_LT(saved(*index).size(), 40'000);
}

TEST(Pq, VectorsAddedOneByOneToAPretrainedIndexGiveACeiling) {
  const Data data = mixture(3000, 32, 500);
  IndexPtr stock(faiss_aps::index_factory(32, "IVF16,PQ8np"));
  stock->train(data.base.n(), data.base[0]);
  IndexPtr index(upgrade(stock.release()));
  for (size_t row = 0; row < data.base.rows; ++row) {
    index->add(1, data.base[row]);
    if (row == 100) index = loaded(saved(*index));
  }
  EXPECT_NEAR(ceiling_of(index).recall,
              cli::mean(data.truth(10).recalls(search_all_lists(*index, data.queries, 10).labels)),
              0.03);
}

TEST(Pq, AnUpgradedIndexNamesItsReferenceUntilTheHostSuppliesOriginals) {
  const Data data = mixture(20'000);
  const IndexPtr index(upgrade(build(data, "IVF64,PQ8np").release()));
  EXPECT_THAT(statistics(index.get()).reference, HasSubstr("codes"));
  Data decoded = data;
  index->reconstruct_n(0, index->ntotal, decoded.base[0]);
  EXPECT_TRUE(keeps_promise(warm_recalls(*index, data.queries, decoded.truth(10)), 0.95));
  EXPECT_THAT(error_of([&] { adaptive(index).keep_originals(); }), HasSubstr("supply_originals"));

  const auto supply = [&](idx_t id, float* out) { std::copy_n(data.base[id], 32, out); };
  adaptive(index).supply_originals(supply);
  EXPECT_EQ(statistics(index.get()).reference, "original vectors");
  const IndexPtr copy = loaded(saved(*index));
  EXPECT_THAT(error_of([&] { search(*copy, data.queries, 10); }), HasSubstr("supply_originals"));
  adaptive(copy).supply_originals(supply);
  EXPECT_TRUE(keeps_promise(warm_recalls(*copy, data.queries, data.truth(10)), 0.95));
}

TEST(Pq, TooFewTrainingVectorsNameTheStageAndARetryWorks) {
  const Data data = mixture(5000);
  for (const auto& [description, stage, needed] :
       {std::tuple{"IVF4096,APS", "coarse quantizer", "4096"},
        {"IVF4096,PQ4np,APS", "coarse quantizer", "4096"},
        {"IVF16,PQ4np,APS", "product quantizer", "256"}}) {
    const IndexPtr index(faiss_aps::index_factory(32, description));
    for (const idx_t n : {1, 100, 255}) {
      EXPECT_THAT(error_of([&] { index->train(n, data.base[0]); }),
                  AllOf(HasSubstr(stage), HasSubstr(needed)));
    }
    index->train(data.base.n(), data.base[0]);
    index->add(data.base.n(), data.base[0]);
    EXPECT_TRUE(reaches(data.truth(10).recalls(search(*index, data.queries, 10).labels),
                        get_recall_target(index.get())));
  }
}

TEST(Rerank, MeetsTargetsAgainstExactVectorsWithTinyCodes) {
  Data data = mixture(50'000, 128);
  for (const auto& [description, metric] :
       {std::pair{"IVF128,PQ4np,APS,Rerank", faiss::METRIC_L2},
        {"IVF128,PQ16x4,APS,Rerank(SQfp16)", faiss::METRIC_INNER_PRODUCT}}) {
    data.metric = metric;
    const IndexPtr index = build(data, description);
    const Truth truth = data.truth(10);
    for (const float target : {0.9F, 0.95F, 0.99F}) {
      EXPECT_TRUE(keeps_promise(warm_recalls(*index, data.queries, truth, 10, at(target)), target))
          << description;
    }
  }
}

TEST(Rerank, AnEightBitStoreHasACeilingOfItsOwn) {
  const Data data = mixture(20'000);
  const IndexPtr index = build(data, "OPQ4,IVF64,PQ4np,APS0.9,Rerank(SQ8)");
  EXPECT_TRUE(keeps_promise(warm_recalls(*index, data.queries, data.truth(10)), 0.9));
  EXPECT_GT(ceiling_of(index).recall, 0.97);
  EXPECT_THAT(error_of([&] { set_recall_target(index.get(), 1); }), HasSubstr("ceiling"));
  EXPECT_LT(statistics(index.get()).bytes.originals, 20'000 * (36 + 40));
}

TEST(Rerank, WorksWithSparseIdsRemovalUpdatesFiltersAndSaving) {
  Data data = mixture(20'000, 32, 500);
  const auto id_of = [](idx_t row) { return 1'000'000'000'000 + 7 * row; };
  const std::vector<idx_t> ids = ids_from(id_of(0), 20'000, 7);
  const TempFolder folder;
  const IndexPtr index(faiss_aps::index_factory(32, "IVF64,PQ4np,APS,Rerank"));
  faiss::IndexIVF& ivf = adaptive(index).ivf();
  ivf.set_direct_map_type(faiss::DirectMap::Hashtable);
  index->train(data.base.n(), data.base[0]);
  index->add_with_ids(5000, data.base[0], ids.data());
  adaptive(index).map_originals(folder.path());
  index->add_with_ids(15'000, data.base[5000], &ids[5000]);
  EXPECT_THAT(error_of([&] { index->add_with_ids(1, data.base[0], &ids[9]); }),
              HasSubstr("in use"));
  EXPECT_EQ(index->remove_ids(faiss::IDSelectorArray(4000, ids.data())), 4000);
  const Vectors moved = Mixture(32).draw(2000, 9);
  ivf.update_vectors(2000, &ids[4000], moved[0]);
  std::ranges::copy(moved.values, data.base[4000]);
  EXPECT_LT(statistics(index.get()).bytes.originals, 20'000 * 50);

  const std::string path = folder / "index";
  faiss_aps::write_index(index.get(), path.c_str());
  const IndexPtr mapped(faiss_aps::read_index(path.c_str(), faiss::IO_FLAG_MMAP));
  const IndexPtr copy(faiss_aps::clone_index(mapped.get()));
  const IndexPtr reloaded = loaded(saved(*mapped));
  faiss::IDSelectorRange filter(0, id_of(8000));
  for (const faiss::Index* each : {index.get(), mapped.get(), copy.get(), reloaded.get()}) {
    for (const idx_t end : {20'000, 8000}) {
      Labels found =
          search(*each, data.queries, 10, at(0.95F, end == 8000 ? &filter : nullptr)).labels;
      for (idx_t& label : found.values) label = (label - id_of(0)) / 7;
      EXPECT_TRUE(reaches(filtered_recalls(data, faiss::IDSelectorRange(4000, end), found), 0.95));
    }
    std::vector<float> stored(32);
    each->reconstruct(ids[4001], stored.data());
    EXPECT_THAT(stored, testing::ElementsAreArray(moved[1], 32));
  }
}

TEST(Rerank, RangeSearchAndMergingUseTheOriginals) {
  const Data data = mixture(10'000, 32, 300);
  const IndexPtr index(faiss_aps::index_factory(32, "IVF32,PQ4np,APS,Rerank"));
  index->train(data.base.n(), data.base[0]);
  const IndexPtr other(faiss_aps::clone_index(index.get()));
  const IndexPtr bare(faiss::clone_index(index.get()));
  index->add(5000, data.base[0]);
  other->add(5000, data.base[5000]);
  EXPECT_THAT(error_of([&] { index->merge_from(*bare); }), HasSubstr("originals"));
  EXPECT_THAT(error_of([&] { index->merge_from(*other); }), HasSubstr("in use"));
  index->merge_from(*other, 5000);

  faiss::IndexFlatL2 exact(32);
  exact.add(data.base.n(), data.base[0]);
  faiss::RangeSearchResult all(300);
  faiss::RangeSearchResult found(300);
  exact.range_search(300, data.queries[0], 10, &all);
  index->range_search(300, data.queries[0], 10, &found);
  EXPECT_THAT(static_cast<double>(found.lims[300]) / static_cast<double>(all.lims[300]),
              AllOf(testing::Ge(0.94), testing::Le(1)));
}

TEST(Rerank, TheFactoryExplainsMisuse) {
  const auto error = [](const char* description) {
    return error_of([&] { delete faiss_aps::index_factory(8, description); });
  };
  EXPECT_THAT(error("IVF4,APS,Rerank"), HasSubstr("nothing to re-rank"));
  EXPECT_THAT(error("IVF4,PQ2,Rerank"), HasSubstr("after APS"));
  EXPECT_THAT(error("IVF4,PQ2,APS,Rerank(SQ4)"), HasSubstr("Rerank(SQ8)"));
}

}  // namespace
}  // namespace faiss_aps::test
