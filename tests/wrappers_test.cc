// Each setting through each order of wrappers and each kind of search, and refinement.
#include <faiss/IndexFlat.h>
#include <faiss/IndexIDMap.h>
#include <faiss/IndexRefine.h>
#include <faiss/impl/AuxIndexStructures.h>

#include <array>
#include <set>

#include "api/wrappers.h"
#include "tests/support.h"

namespace faiss_aps::test {
namespace {

using testing::Each;
using testing::Field;
using testing::HasSubstr;

constexpr idx_t kD = 16;
constexpr idx_t kK = 10;
constexpr idx_t kN = 3000;

enum class Call : uint8_t { search, with_vectors, range };

// The ids that each query finds.
using Found = std::vector<std::set<idx_t>>;

class Wrapped : public testing::TestWithParam<const char*> {
 protected:
  static constexpr idx_t kQueries = 40;
  static constexpr float kRadius = 0.7F;

  Wrapped() {
    normalise(data_.base);
    normalise(data_.queries);
    index_.reset(faiss_aps::index_factory(kD, GetParam()));
    index_->train(kN, data_.base[0]);
    first_ = find_layer<faiss::IndexIDMap>(*index_) != nullptr ? 10 * kN : 0;
    first_ > 0 ? index_->add_with_ids(kN, data_.base[0], ids_from(first_, kN).data())
               : index_->add(kN, data_.base[0]);
    exact_.add_with_ids(kN, data_.base[0], ids_from(first_, kN).data());
    adaptive_in(*index_)->learning = false;
  }

  Found find(const faiss::Index& index, Call call, const faiss::SearchParameters* params) const {
    Found found;
    const float* x = data_.queries[0];
    if (call == Call::range) {
      faiss::RangeSearchResult result(kQueries);
      index.range_search(kQueries, x, kRadius, &result, params);
      for (idx_t row = 0; row < kQueries; ++row)
        found.emplace_back(result.labels + result.lims[row], result.labels + result.lims[row + 1]);
      return found;
    }
    Answer out{{kQueries, kK}, {kQueries, kK}};
    Vectors vectors(kQueries * kK, kD);
    if (call == Call::search || &index == &exact_) {
      index.search(kQueries, x, kK, out.distances[0], out.labels[0], params);
    } else {
      index.search_and_reconstruct(kQueries, x, kK, out.distances[0], out.labels[0], vectors[0],
                                   params);
      EXPECT_NEAR(vectors[0][0], data_.base[out.labels[0][0] - first_][0], 1e-4);
    }
    for (idx_t row = 0; row < kQueries; ++row)
      found.emplace_back(out.labels[row], out.labels[row] + kK);
    return found;
  }

  std::vector<QueryStats> work(const faiss::Index& index, Call call,
                               SearchParametersAPS params) const {
    std::vector<QueryStats> stats(kQueries);
    params.stats = stats.data();
    find(index, call, &params);
    return stats;
  }

  size_t lists(const faiss::Index& index, Call call, const SearchParametersAPS& params) const {
    size_t sum = 0;
    for (const QueryStats& query : work(index, call, params)) sum += query.lists;
    return sum;
  }

  void expect_obeyed(const faiss::Index& index, Call call) const {
    faiss::IDSelectorRange some(first_ + 500, first_ + 2000);
    faiss::SearchParameters filter;
    filter.sel = &some;
    const SearchParametersAPS exact = at(1);
    const SearchParametersAPS exact_among_some = at(1, &some);
    EXPECT_EQ(find(index, call, &exact), find(exact_, call, nullptr));
    EXPECT_EQ(find(index, call, &exact_among_some), find(exact_, call, &filter));

    SearchParametersAPS params = at(0.6F);
    const size_t usual = lists(index, call, params);
    params.confidence = 0.99F;
    EXPECT_GT(lists(index, call, params), usual);

    params = {};
    params.nprobe = 12;
    EXPECT_THAT(work(index, call, params), Each(Field(&QueryStats::lists, testing::Ge(12))));
    params.max_codes = 50;
    EXPECT_THAT(work(index, call, params), Each(Field(&QueryStats::vectors_read, 50)));

    params = {};
    params.adaptive = false;
    EXPECT_THAT(error_of([&] { work(index, call, params); }), HasSubstr("adaptive = false"));
    for (params.nprobe = 1; params.nprobe <= 2; ++params.nprobe) {
      faiss::indexIVF_stats.reset();
      find(index, call, &params);
      EXPECT_EQ(faiss::indexIVF_stats.nlist, kQueries * params.nprobe);
    }
    params.recall_target = 1;
    EXPECT_THAT(error_of([&] { find(index, call, &params); }), HasSubstr("adaptive = false"));
  }

  Data data_ = mixture(kN, kD, kQueries);
  IndexPtr index_;
  idx_t first_ = 0;
  faiss::IndexFlatL2 flat_{kD};
  faiss::IndexIDMap exact_{&flat_};
};

TEST_P(Wrapped, EachSettingIsObeyedOrRefused) {
  const IndexPtr read = loaded(saved(*index_));
  const IndexPtr copy(faiss_aps::clone_index(index_.get()));
  for (const faiss::Index* index : {index_.get(), read.get(), copy.get()}) {
    for (const Call call : {Call::search, Call::with_vectors, Call::range}) {
      SCOPED_TRACE(static_cast<int>(call));
      expect_obeyed(*index, call);
    }
  }
}

TEST_P(Wrapped, ACallsNprobeOfOneLiftsTheFloor) {
  SearchParametersAPS params = at(0.6F);
  const size_t usual = lists(*index_, Call::search, params);
  adaptive_in(*index_)->ivf().nprobe = 15;
  EXPECT_GE(lists(*index_, Call::search, params), 15 * kQueries);
  params.nprobe = 1;
  EXPECT_EQ(lists(*index_, Call::search, params), usual);
}

TEST_P(Wrapped, RemovalKeepsTheLabelsRightOrIsRefused) {
  for (const idx_t start : {first_ + 1000, first_}) {
    const faiss::IDSelectorRange gone(start, start + 700);
    if (find_layer<faiss::IndexRefine>(*index_) != nullptr) {
      EXPECT_THROW(index_->remove_ids(gone), faiss::FaissException);
    } else {
      EXPECT_EQ(index_->remove_ids(gone), exact_.remove_ids(gone));
    }
    const SearchParametersAPS exact = at(1);
    EXPECT_EQ(find(*index_, Call::search, &exact), find(exact_, Call::search, nullptr));
    index_ = loaded(saved(*index_));
  }
}

INSTANTIATE_TEST_SUITE_P(
    Orders, Wrapped,
    testing::Values("IVF16,APS0.6", "IDMap,IVF16,APS0.6", "IDMap,L2norm,IVF16,APS0.6",
                    "L2norm,IDMap,IVF16,APS0.6", "RR16,IDMap2,L2norm,IVF16,APS0.6",
                    "Maintain,L2norm,IVF16,APS0.6", "IVF16,PQ4x4np,APS0.6,RFlat",
                    "IDMap,RR16,IVF16,PQ4x4np,APS0.6,RFlat", "IDMap2,IVF16,APS0.6,Refine(Flat)"));

class Refined : public testing::Test {
 protected:
  IndexPtr filled(const char* description, idx_t count = 2 * kN) const {
    IndexPtr index(faiss_aps::index_factory(kD, description));
    if (auto* outer = find_layer<faiss::IndexPreTransform>(*index)) {
      if (auto* opq = dynamic_cast<faiss::OPQMatrix*>(outer->chain[0])) opq->niter = 1;
    }
    index->train(kN, data_.base[0]);
    add(*index, 0, count);
    return index;
  }

  void add(faiss::Index& index, idx_t first, idx_t count) const {
    find_layer<faiss::IndexIDMap>(index) != nullptr
        ? index.add_with_ids(count, data_.base[first], ids_from(first, count).data())
        : index.add(count, data_.base[first]);
  }

  std::vector<double> recalls(const faiss::Index& index,
                              const faiss::SearchParameters* params = nullptr) const {
    return truth_.recalls(search(index, data_.queries, kK, params).labels);
  }

  Data data_ = mixture(2 * kN, kD, 400);
  Truth truth_ = data_.truth(kK);
};

TEST_F(Refined, TheFactorysMeetsItsTargetAlsoWhenCopiedAndAddedTo) {
  for (const char* description : {"IVF32,PQ4x4np,APS,RFlat", "IDMap,OPQ4,IVF32,PQ4x4np,APS,RFlat",
                                  "PCA16,IVF32,PQ4x4np,APS,RFlat", "Maintain,IVF32,SQ4,RFlat"}) {
    IndexPtr index = filled(description, kN);
    const std::array copies{loaded(saved(*index)), IndexPtr(faiss_aps::clone_index(index.get()))};
    index = nullptr;
    for (const IndexPtr& copy : copies) {
      add(*copy, kN, kN);
      EXPECT_TRUE(reaches(recalls(*copy), 0.95)) << description;
      EXPECT_EQ(statistics(copy.get()).reference, "original vectors") << description;
    }
  }
}

TEST_F(Refined, AnUpgradedOneMeetsItsTargetWhateverItsKFactor) {
  for (const float k_factor : {1.0F, 16.0F}) {
    IndexPtr stock = filled("IVF32,PQ4x4np,RFlat");
    dynamic_cast<faiss::IndexRefineFlat&>(*stock).k_factor = k_factor;
    const IndexPtr index(upgrade(stock.release()));
    EXPECT_TRUE(keeps_promise(recalls(*index), 0.95)) << k_factor;

    faiss::VectorIOReader reader;
    reader.data = saved(*index);
    const IndexPtr plain(faiss::read_index(&reader));
    EXPECT_EQ(dynamic_cast<faiss::IndexRefineFlat&>(*plain).k_factor, k_factor);
    SearchParametersAPS fixed;
    fixed.adaptive = false;
    EXPECT_EQ(recalls(*index, &fixed), recalls(*plain));
  }
}

TEST_F(Refined, AFileWhoseLeafNeverSawTheRefinementMeetsItsTarget) {
  const IndexPtr leaf = filled("IVF32,PQ4x4np,APS");
  const faiss::IndexRefineFlat refine(leaf.get(), data_.base[0]);
  EXPECT_TRUE(reaches(recalls(*loaded(saved(refine))), 0.95));
}

TEST_F(Refined, FaisssNestedParametersAreObeyedUnderAnIdMap) {
  const IndexPtr index = filled("IDMap,IVF32,PQ4x4np,APS0.6,RFlat");
  faiss::IDSelectorRange some(0, kN);
  SearchParametersAPS exact = at(1);
  faiss::IndexRefineSearchParameters outer;
  outer.base_index_params = &exact;
  outer.k_factor = 2;
  outer.sel = &some;
  EXPECT_THAT(filtered_recalls(data_, some, search(*index, data_.queries, kK, &outer).labels),
              Each(1));
}

TEST_F(Refined, TheStatisticsSayWhenTheOriginalsAreNotTheReference) {
  const IndexPtr coded = filled("IVF32,PQ4x4np,APS,Refine(SQ8)");
  EXPECT_THAT(statistics(coded.get()).reference, HasSubstr("the refinement's codes"));
  EXPECT_TRUE(reaches(recalls(*coded), 0.95));
  dynamic_cast<faiss::IndexRefine&>(*coded).refine_index->reconstruct_n(0, 2 * kN, data_.base[0]);
  EXPECT_TRUE(reaches(data_.truth(kK).recalls(search(*coded, data_.queries, kK).labels), 0.95));
}

TEST_F(Refined, ATargetIsRefusedBehindALossyTransformButSavedFilesStillSearch) {
  const auto refused = HasSubstr("drops dimensions");
  for (const char* description : {"PCA8,IVF32,APS,RFlat", "Maintain,PCAW16,IVF,SQ8,RFlat"})
    EXPECT_THAT(error_of([&] { filled(description); }), refused);
  const IndexPtr stock = filled("PCA8,IVF32,Flat,RFlat");
  EXPECT_THAT(error_of([&] { upgrade(stock.get()); }), refused);

  const IndexPtr inner = filled("PCA8,IVF32,APS");
  const faiss::IndexRefineFlat refine(inner.get(), data_.base[0]);
  const IndexPtr old = loaded(saved(refine));
  EXPECT_THAT(search(*old, data_.queries, kK).labels.values, Each(testing::Ge(0)));
  EXPECT_THAT(statistics(old.get()).reference, HasSubstr("after a lossy transform"));
  EXPECT_THAT(error_of([&] { set_recall_target(old.get(), 0.9F); }), refused);
  EXPECT_THAT(error_of([&] { search(*old, data_.queries, kK, at(0.9F)); }), refused);
}

TEST_F(Refined, ARefusedAddChangesNothing) {
  const IndexPtr index = filled("L2norm,IVF32,PQ4x4np,APS,RFlat", kN);
  const auto& refine = dynamic_cast<faiss::IndexRefine&>(*index);
  faiss::IndexIVF& ivf = adaptive(index).ivf();
  const faiss::InvertedLists* lists = ivf.invlists;
  faiss::HStackInvertedLists read_only(1, &lists);
  faiss::InvertedLists* own = std::exchange(ivf.invlists, &read_only);
  EXPECT_THAT(error_of([&] { add(*index, kN, 5); }), HasSubstr("read-only"));
  ivf.invlists = own;
  EXPECT_EQ(index->ntotal, kN);
  EXPECT_EQ(refine.refine_index->ntotal, kN);
}

}  // namespace
}  // namespace faiss_aps::test
