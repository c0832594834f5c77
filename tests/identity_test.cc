// Lists keep their ids, and vectors their handles, whatever is done round them.
#include <map>
#include <random>
#include <set>

#include "faiss_ext/index/writing.h"
#include "tests/support.h"

namespace faiss_aps::test {
namespace {

TEST(ListIds, TheLastListTakesADroppedOnesNumberAndANewOneItsId) {
  ListIds ids;
  ids.resize(4);
  ids.replace_by_last(1);
  EXPECT_THAT(ids.by_number(), testing::ElementsAre(0, 3, 2));
  ids.replace_by_last(2);
  ids.resize(5);
  EXPECT_THAT(ids.by_number(), testing::ElementsAre(0, 3, 2, 1, 4));
  for (size_t number = 0; number < ids.lists(); ++number)
    EXPECT_EQ(ids.number(ids.id(number)), number);
}

// The parameter is the seed.
class Identity : public testing::TestWithParam<int> {
 public:
  static constexpr int kD = 4;
  static constexpr size_t kFirstLists = 6;

  struct Names {
    Handle handle;
    ListId list;
  };

  Identity() {
    quantizer_.add(kFirstLists, points(kFirstLists).data());
    index_.is_trained = true;
    index_.set_links();
    add();
    generation_ = core_.storage.generation();
  }

  std::vector<float> points(size_t n) { return Mixture(kD).draw(n, random_()).values; }

  void add() {
    const size_t n = 1 + random_() % 40;
    index_.add_with_ids(static_cast<idx_t>(n), points(n).data(), ids_from(next_id_, n).data());
    next_id_ += static_cast<idx_t>(n);
  }

  void remove() {
    std::vector<idx_t> gone;
    for (const auto& [id, names] : expected_) {
      if (random_() % 4 == 0) gone.push_back(id);
    }
    index_.remove_ids(faiss::IDSelectorBatch(gone.size(), gone.data()));
    for (const idx_t id : gone) expected_.erase(id);
    // An index that becomes empty gets a new store.
    if (!gone.empty() && expected_.empty()) generation_ = core_.storage.generation();
  }

  // Replaces a list by up to two, and moves its vectors and a few others anywhere.
  void reshape() {
    const auto dropped = static_cast<uint32_t>(random_() % index_.nlist);
    const size_t born = index_.nlist > 2 ? random_() % 3 : 2;
    Reshape change{points(born), std::vector(born, dropped), {}, {}, {dropped}};
    std::vector<idx_t> moved;
    for (const auto& [id, names] : expected_) {
      const Position from = core_.storage.links->find(names.handle);
      if (from.list != dropped && random_() % 8 != 0) continue;
      size_t to = from.list;
      while (to == from.list || to == dropped) to = random_() % (index_.nlist + born);
      moved.push_back(id);
      change.from.push_back(from);
      change.to.push_back(static_cast<idx_t>(to));
    }
    const std::vector<ListId> ids = writing::reshape(core_, change);
    for (size_t i = 0; i < moved.size(); ++i) expected_[moved[i]].list = ids[change.to[i]];
  }

  // Notes the names of new vectors, and checks those of the others.
  void check() {
    ASSERT_EQ(core_.storage.generation(), generation_);
    const ListStore& store = core_.storage.store();
    std::set<Handle> in_use;
    for (uint32_t list = 0; list < index_.nlist; ++list) {
      const ListView view = store.open(list);
      for (uint32_t offset = 0; offset < view.size; ++offset) {
        const Handle handle = core_.storage.links->at({list, offset});
        const Names first =
            expected_.try_emplace(view.ids[offset], Names{handle, view.id}).first->second;
        ASSERT_EQ(handle, first.handle);
        ASSERT_EQ(view.id, first.list);
        ASSERT_EQ(store.id_at(core_.storage.links->find(handle)), view.ids[offset]);
        in_use.insert(handle);
      }
    }
    ASSERT_EQ(in_use.size(), expected_.size());
  }

  std::mt19937 random_ = std::mt19937(GetParam());
  faiss::IndexFlatL2 quantizer_{kD};
  IndexIVFFlatAPS index_{&quantizer_, kD, kFirstLists};
  Core& core_ = index_.core();
  size_t generation_ = 0;
  idx_t next_id_ = 0;
  std::map<idx_t, Names> expected_;
};

TEST_P(Identity, StaysThroughAddsRemovalsAndReshapes) {
  const std::array changes{&Identity::add, &Identity::remove, &Identity::reshape};
  for (int step = 0; step < 200; ++step) {
    ASSERT_NO_FATAL_FAILURE(check()) << "step " << step;
    (this->*changes[random_() % changes.size()])();
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, Identity, testing::Range(0, 4));

}  // namespace
}  // namespace faiss_aps::test
