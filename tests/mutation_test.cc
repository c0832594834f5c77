// Adding, removing, updating and merging keep ids and sketches right.
#include <faiss/IndexFlat.h>
#include <faiss/IndexIDMap.h>
#include <faiss/clone_index.h>

#include <map>
#include <random>

#include "tests/support.h"

namespace faiss_aps::test {
namespace {

using faiss::DirectMap;
using testing::HasSubstr;

// Random writes, applied to an index and to a plain map.
class Model {
 public:
  Model(int d, faiss::MetricType metric, DirectMap::Type map, uint64_t seed)
      : random_(seed),
        pool_(Mixture(d).draw(3000, seed)),
        index_(faiss_aps::index_factory(d, "IVF16,APS", metric)) {
    index_->train(pool_.n(), pool_[0]);
    ivf().set_direct_map_type(map);
  }

  void step() {
    const uint64_t choice = random_() % 20;
    const DirectMap::Type map = ivf().direct_map.type;
    if (choice < 8) {
      add(map != DirectMap::Array && choice < 4);
    } else if (choice < 12 && map != DirectMap::Array) {
      remove(choice % 2 == 0);
    } else if (choice < 16 && map != DirectMap::NoMap) {
      update();
    } else if (choice == 17) {
      index_ = loaded(saved(*index_));
    } else if (choice == 18) {
      index_.reset(faiss_aps::clone_index(index_.get()));
    } else if (choice == 19 && random_() % 4 == 0) {
      (*index_).reset();
      live_.clear();
      next_id_ = 0;
    }
  }

  void check() {
    ASSERT_EQ(index_->ntotal, live_.size());
    Data data{{0, pool_.columns}, pool_.slice(random_() % 2900, 30), index_->metric_type};
    std::map<idx_t, idx_t> row_of{{-1, -1}};
    std::vector<float> stored(pool_.columns);
    for (const auto& [id, row] : live_) {
      row_of[id] = static_cast<idx_t>(data.base.rows++);
      data.base.values.insert(data.base.values.end(), pool_[row], pool_[row + 1]);
      if (ivf().direct_map.no()) continue;
      index_->reconstruct(id, stored.data());
      ASSERT_THAT(stored, testing::ElementsAreArray(pool_[row], pool_.columns));
    }
    // With a floor of all lists but one, only a wrong sketch can lose much.
    SearchParametersAPS sketched;
    sketched.nprobe = 15;
    for (const auto& [params, least] : {std::pair{at(1), 1.0}, {sketched, 0.98}}) {
      Labels found = search(*index_, data.queries, 5, params).labels;
      for (idx_t& label : found.values) label = row_of.at(label);
      ASSERT_GE(cli::mean(data.truth(5).recalls(found)), least);
    }
  }

 private:
  faiss::IndexIVF& ivf() { return adaptive(index_).ivf(); }

  void add(bool with_ids) {
    const size_t n = 1 + random_() % 300;
    const size_t first = random_() % (pool_.rows - n);
    const std::vector<idx_t> ids =
        with_ids ? ids_from(next_id_ + 1000, n, 3) : ids_from(next_id_, n);
    index_->add_with_ids(static_cast<idx_t>(n), pool_[first], with_ids ? ids.data() : nullptr);
    for (size_t i = 0; i < n; ++i) live_[ids[i]] = first + i;
    next_id_ = ids.back() + 1;
  }

  std::vector<idx_t> some_ids() {
    std::vector<idx_t> ids;
    for (const auto& [id, row] : live_) {
      if (random_() % 5 == 0) ids.push_back(id);
    }
    return ids;
  }

  void remove(bool by_range) {
    const std::vector<idx_t> ids = some_ids();
    const faiss::IDSelectorArray array(ids.size(), ids.data());
    const faiss::IDSelectorRange range(next_id_ - 150, next_id_);
    const faiss::IDSelector& selector =
        by_range ? static_cast<const faiss::IDSelector&>(range) : array;
    const size_t expected =
        std::erase_if(live_, [&](const auto& entry) { return selector.is_member(entry.first); });
    EXPECT_EQ(index_->remove_ids(selector), expected);
  }

  void update() {
    std::vector<idx_t> ids = some_ids();
    if (!ids.empty()) ids.push_back(ids[0]);
    const size_t first = random_() % (pool_.rows - ids.size());
    ivf().update_vectors(static_cast<int>(ids.size()), ids.data(), pool_[first]);
    for (size_t i = 0; i < ids.size(); ++i) live_[ids[i]] = first + i;
  }

  std::mt19937_64 random_;
  Vectors pool_;
  IndexPtr index_;
  std::map<idx_t, size_t> live_;  // id -> row of the pool
  idx_t next_id_ = 0;
};

TEST(Mutation, RandomSequencesAgreeWithBruteForce) {
  uint64_t seed = 0;
  for (const auto metric : {faiss::METRIC_L2, faiss::METRIC_INNER_PRODUCT}) {
    for (const auto map : {DirectMap::NoMap, DirectMap::Array, DirectMap::Hashtable}) {
      // With many dimensions, there are details beside the sketches.
      Model model(map == DirectMap::Hashtable ? 256 : 20, metric, map, ++seed);
      for (int step = 0; step < 50; ++step) {
        model.step();
        ASSERT_NO_FATAL_FAILURE(model.check()) << "seed " << seed << ", step " << step;
      }
    }
  }
}

void expect_ids_survive_removal(faiss::Index& index) {
  const Vectors base = Mixture(16).draw(2000, 1);
  const std::vector<idx_t> ids = ids_from(1'000'000'000'000, 2000, 7);
  index.train(base.n(), base[0]);
  index.add_with_ids(1900, base[0], ids.data());
  std::vector<idx_t> gone{ids[0], ids[1]};
  std::ranges::sample(std::span(ids).subspan(2, 1898), std::back_inserter(gone), 500,
                      std::mt19937());
  EXPECT_EQ(index.remove_ids(faiss::IDSelectorArray(1, gone.data())), 1);
  EXPECT_EQ(index.remove_ids(faiss::IDSelectorArray(1, &gone[1])), 1);
  EXPECT_EQ(index.remove_ids(faiss::IDSelectorBatch(500, &gone[2])), 500);
  index.add_with_ids(100, base[1900], &ids[1900]);
  for (const Answer& answer : {search(index, base, 1), search(*loaded(saved(index)), base, 1)}) {
    for (size_t row = 0; row < base.rows; ++row) {
      ASSERT_EQ(answer.labels[row][0] == ids[row], std::ranges::count(gone, ids[row]) == 0) << row;
    }
  }
}

TEST(Mutation, IdsSurviveRemovalBareAndUnderIdMaps) {
  for (const char* description :
       {"IVF16,APS", "IDMap,IVF16,APS", "IDMap2,IVF16,APS", "IDMap,RR16,IVF16,APS"}) {
    SCOPED_TRACE(description);
    expect_ids_survive_removal(*IndexPtr(faiss_aps::index_factory(16, description)));
  }
  faiss::IndexFlatL2 quantizer(16);
  IndexIVFFlatAPS inner(&quantizer, 16, 16);
  faiss::IndexIDMap by_hand(&inner);
  expect_ids_survive_removal(by_hand);
}

TEST(Mutation, IdMap2Reconstructs) {
  const Data data = mixture(2000, 16);
  const IndexPtr index = build(data, "IDMap2,IVF16,APS");
  index->remove_ids(faiss::IDSelectorRange(0, 10));
  std::vector<float> stored(16);
  index->reconstruct(77, stored.data());
  EXPECT_THAT(stored, testing::ElementsAreArray(data.base[77], 16));
}

TEST(Mutation, AutomaticIdsNeverRepeat) {
  const Data data = mixture(1000, 8, 1);
  IndexPtr index = build(data, "IVF8,APS");
  index->remove_ids(faiss::IDSelectorRange(990, 1000));
  index = loaded(saved(*index));
  index->add(1, data.queries[0]);
  EXPECT_EQ(search(*index, data.queries, 1).labels[0][0], 1000);
}

TEST(Mutation, AnIdAddedTwiceHasTwoEntriesAndBothAreRemoved) {
  const Data data = mixture(1000, 8, 1);
  const IndexPtr index = build(data, "IVF8,APS");
  adaptive(index).ivf().set_direct_map_type(DirectMap::Hashtable);
  const idx_t id = 5;
  index->add_with_ids(1, data.queries[0], &id);
  EXPECT_EQ(index->remove_ids(faiss::IDSelectorArray(1, &id)), 2);
}

TEST(Mutation, UpdatingAnUnknownIdChangesNothing) {
  const Data data = mixture(1000, 8, 2);
  const IndexPtr index = build(data, "IVF8,APS");
  faiss::IndexIVF& ivf = adaptive(index).ivf();
  ivf.set_direct_map_type(DirectMap::Hashtable);
  const auto before = saved(*index);
  const std::vector<idx_t> ids{3, 5000};
  EXPECT_THAT(error_of([&] { ivf.update_vectors(2, ids.data(), data.queries[0]); }),
              HasSubstr("id 5000"));
  EXPECT_EQ(saved(*index), before);
}

TEST(Mutation, MergesOursAndStockAndCopiesOfSubsets) {
  const Data data = mixture(12'000);
  const IndexPtr index(faiss_aps::index_factory(32, "IVF64,APS"));
  index->train(data.base.n(), data.base[0]);
  const IndexPtr ours(faiss_aps::clone_index(index.get()));
  const IndexPtr stock(faiss::clone_index(index.get()));
  ours->add(4000, data.base[0]);
  stock->add(4000, data.base[4000]);
  index->merge_from(*ours);
  index->merge_from(*stock, 4000);
  EXPECT_EQ(ours->ntotal + stock->ntotal, 0);
  EXPECT_EQ(search(*ours, data.queries, 1).labels[0][0], -1);

  // This fills our lists without telling us.
  stock->add_with_ids(4000, data.base[8000], ids_from(8000, 4000).data());
  dynamic_cast<faiss::IndexIVF&>(*stock).copy_subset_to(
      adaptive(index).ivf(), faiss::InvertedLists::SUBSET_TYPE_ID_RANGE, 0, 12'000);
  EXPECT_TRUE(keeps_promise(warm_recalls(*index, data.queries, data.truth(10)), 0.95));
  const IndexPtr other = build({data.queries}, "IVF64,APS");
  EXPECT_THAT(error_of([&] { index->merge_from(*other); }), HasSubstr("centroid"));
}

TEST(Mutation, EditsThatGoRoundTheIndexAreNoticed) {
  const Data data = mixture(5000, 16, 1);
  const IndexPtr index = build(data, "IVF16,APS");
  faiss::IndexIVF& ivf = adaptive(index).ivf();
  idx_t list = 0;
  ivf.quantizer->assign(1, data.queries[0], &list);
  const auto* code = reinterpret_cast<const uint8_t*>(data.queries[0]);
  ivf.invlists->update_entry(list, 3, 70'000, code);
  EXPECT_EQ(search(*index, data.queries, 1).labels[0][0], 70'000);

  // Raw writes, as FAISS's sliding window makes them.
  auto& lists = dynamic_cast<faiss::ArrayInvertedLists&>(*ivf.invlists);
  std::copy_n(lists.codes[list].data(), ivf.code_size, &lists.codes[list][3 * ivf.code_size]);
  std::copy_n(code, ivf.code_size, lists.codes[list].data());
  lists.ids[list][0] = 80'000;
  EXPECT_EQ(search(*index, data.queries, 1).labels[0][0], 80'000);

  ivf.replace_invlists(new faiss::ArrayInvertedLists(ivf.nlist, ivf.code_size), true);
  ivf.ntotal = 0;
  EXPECT_EQ(search(*index, data.queries, 1).labels[0][0], -1);
}

TEST(Mutation, StandaloneCodesCanBeAdded) {
  const Data data = mixture(3000, 16, 50);
  const IndexPtr index = build(data, "IVF16,APS");
  std::vector<uint8_t> codes(50 * index->sa_code_size());
  index->sa_encode(50, data.queries[0], codes.data());
  index->add_sa_codes(50, codes.data(), nullptr);
  EXPECT_EQ(search(*index, data.queries, 1).labels.values, ids_from(3000, 50));
}

}  // namespace
}  // namespace faiss_aps::test
