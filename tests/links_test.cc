// An index with links keeps the promise along them, through all that can be done to it.
#include <faiss/IndexFlat.h>
#include <faiss/impl/AuxIndexStructures.h>
#include <faiss/impl/io.h>
#include <faiss/index_io.h>

#include <map>
#include <random>
#include <set>
#include <thread>

#include "api/layout.h"
#include "tests/maintained.h"
#include "tests/walking.h"

namespace faiss_aps::test {
namespace {

using testing::HasSubstr;

constexpr size_t kD = 96;
constexpr size_t kRows = 20'000;

// One Gaussian blob in `dimensions` of the d: it has no clusters, so lists serve it badly.
Vectors blob(size_t n, size_t dimensions, uint64_t seed, float spread = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, spread);
  Vectors rows(n, kD);
  for (size_t i = 0; i < n; ++i)
    std::generate_n(rows[i], dimensions, [&] { return normal(random); });
  return rows;
}

Data blob_data(size_t n = kRows, size_t queries = 2000) {
  return {blob(n, 14, 1), blob(queries, 14, 2)};
}

double mean_followed(const Answer& answer) {
  double sum = 0;
  for (const QueryStats& stats : answer.stats) sum += static_cast<double>(stats.followed);
  return sum / static_cast<double>(answer.stats.size());
}

// The ids that each id links to, in order.
std::map<idx_t, std::vector<idx_t>> links_by_id(const IndexPtr& index) {
  const ListStore& store = adaptive(index).core().storage.store();
  const Links& links = *store.links();
  std::map<idx_t, std::vector<idx_t>> all;
  for (const Position position : store.positions()) {
    for (const Handle other : links.graph.links(links.at(position))) {
      if (other != links.at(position) && links.graph.is_alive(other))
        all[store.id_at(position)].push_back(store.id_at(links.find(other)));
    }
  }
  return all;
}

TEST(Links, WalksKeepThePromiseForEachMetricTargetAndK) {
  for (const auto metric : {faiss::METRIC_L2, faiss::METRIC_INNER_PRODUCT}) {
    Data data = blob_data();
    data.metric = metric;
    const IndexPtr index = walking(data);
    const Truth truth = data.truth(100);
    for (const auto& [k, target] : {std::pair(1, 0.9F), {10, 0.9F}, {10, 0.99F}, {100, 0.95F}}) {
      SCOPED_TRACE(testing::Message() << "metric " << metric << ", k " << k << " at " << target);
      EXPECT_TRUE(keeps_promise(warm_recalls(*index, data.queries, truth, k, at(target)), target));
      const Statistics stats = statistics(index.get());
      EXPECT_TRUE(stats.confirmed) << stats.state;
      EXPECT_NEAR(stats.audited.mean, target, 0.03);
      EXPECT_NEAR(stats.estimated_recall, target, 0.04);
    }
    EXPECT_GT(statistics(index.get()).walked_share, 0.9);
  }
}

TEST(Links, DistancesAreExactAndNoIdComesTwice) {
  const Data data = blob_data(kRows, 300);
  const Answer answer = search(*walking(data), data.queries, 20, at(0.95F));
  for (size_t q = 0; q < data.queries.rows; ++q) {
    const std::span labels(answer.labels[q], 20);
    ASSERT_EQ(std::set(labels.begin(), labels.end()).size(), 20);
    for (size_t i = 0; i < labels.size(); ++i) {
      ASSERT_NEAR(answer.distances[q][i],
                  scan::squared_distance(data.queries[q], data.base[labels[i]], kD), 1e-4);
    }
  }
}

// Links cannot lead from one cluster to another, and each query lies between several.
TEST(Links, FreshProcessesKeepThePromiseAmongClustersThatNoLinkJoins) {
  const Vectors centres = blob(100, kD, 3, 3);
  Data data{blob(kRows, kD, 4, 0.5F), blob(2000, kD, 5, 0.1F)};
  for (size_t i = 0; i < kRows; ++i) {
    for (size_t j = 0; j < kD; ++j) data.base[i][j] += centres[i % centres.rows][j];
  }
  const std::vector<uint8_t> bytes = saved(*walking(data));
  std::vector<double> first;
  for (size_t start = 0; start < 400; start += 20) {
    const Data few{data.base, data.queries.slice(start, 20)};
    const auto recalls = few.truth(10).recalls(search(*loaded(bytes), few.queries, 10).labels);
    first.insert(first.end(), recalls.begin(), recalls.end());
  }
  EXPECT_TRUE(reaches(first, 0.95));
  EXPECT_TRUE(reaches(warm_recalls(*loaded(bytes), data.queries, data.truth(10)), 0.95));
}

TEST(Links, EachKindOfSearchTakesTheCheaperWay) {
  const Data spread{blob(80'000, 24, 1), blob(500, 24, 2)};
  const IndexPtr graph = build(spread, "IVF512,APS,Links");
  EXPECT_GT(mean_followed(search(*graph, spread.queries, 10, at(0.95F))), 0);
  EXPECT_EQ(mean_followed(search(*graph, spread.queries, 1000, at(0.95F))), 0);

  const Data flat{blob(kRows, 3, 1), blob(500, 3, 2)};
  const IndexPtr lists = build(flat, "IVF256,APS,Links");
  EXPECT_EQ(mean_followed(search(*lists, flat.queries, 10, at(0.95F))), 0);
}

TEST(Links, FiltersAndRangesWalkToo) {
  const Data data = blob_data();
  const IndexPtr index = walking(data);
  for (const idx_t matches : {10'000, 2500, 15}) {
    faiss::IDSelectorRange selector(0, matches);
    warm(*index, data.queries, 10, at(0.9F, &selector));
    const Answer answer = search(*index, data.queries, 10, at(0.9F, &selector));
    EXPECT_TRUE(reaches(filtered_recalls(data, selector, answer.labels), 0.9)) << matches;
    EXPECT_EQ(mean_followed(answer) > 0, matches > 15);
  }

  faiss::IndexFlatL2 exact(kD);
  exact.add(data.base.n(), data.base[0]);
  faiss::RangeSearchResult all(data.queries.rows);
  faiss::RangeSearchResult found(data.queries.rows);
  exact.range_search(data.queries.n(), data.queries[0], 7, &all);
  index->range_search(data.queries.n(), data.queries[0], 7, &found);
  std::vector<double> recalls;
  for (size_t q = 0; q < data.queries.rows; ++q) {
    const std::set<idx_t> ours(found.labels + found.lims[q], found.labels + found.lims[q + 1]);
    ASSERT_EQ(ours.size(), found.lims[q + 1] - found.lims[q]);
    if (const auto answers = static_cast<double>(all.lims[q + 1] - all.lims[q]); answers > 0)
      recalls.push_back(static_cast<double>(ours.size()) / answers);
  }
  EXPECT_TRUE(reaches(recalls, 0.95));
  EXPECT_GT(statistics(index.get()).walked_share, 0.5);
}

TEST(Links, AnUnlinkedVectorIsFoundUntilMaintenanceLinksIt) {
  Data data = blob_data();
  const IndexPtr index = make_maintained(kD, "Maintain,IVF,APS,Links");
  constexpr idx_t kLate = 3000;
  index->add(kRows - kLate, data.base[0]);
  maintained(index).set_maintenance_options({.on_writes = false, .latency = fixed_latency()});
  index->add(kLate, data.base[kRows - kLate]);
  force_walks(index);
  EXPECT_EQ(statistics(index.get()).unlinked, kLate);
  EXPECT_EQ(statistics(loaded(saved(*index)).get()).unlinked, kLate);
  EXPECT_TRUE(reaches(warm_recalls(*index, data.queries, data.truth(10)), 0.95));
  EXPECT_TRUE(maintain(index.get()).finished);
  EXPECT_EQ(statistics(index.get()).unlinked, 0);
}

TEST(Links, TenTurnoversLeaveWalksAsShortAndMemoryAsSmall) {
  constexpr idx_t kSize = 6000;
  constexpr idx_t kStep = 500;
  const Vectors stream = blob(11 * kSize, 14, 1);
  const IndexPtr index = make_maintained(kD, "Maintain,IVF,APS,Links");
  index->add(kSize, stream[0]);
  for (idx_t next = kSize; next < stream.n(); next += kStep) {
    index->remove_ids(faiss::IDSelectorRange(next - kSize, next - kSize + kStep));
    index->add_with_ids(kStep, stream[next], ids_from(next, kStep).data());
  }
  const Data last{stream.slice(10 * kSize, kSize), blob(2000, 14, 2)};
  const IndexPtr fresh = make_maintained(kD, "Maintain,IVF,APS,Links");
  fresh->add_with_ids(kSize, last.base[0], ids_from(10 * kSize, kSize).data());
  std::array<double, 2> work{};
  for (const IndexPtr* one : {&index, &fresh}) {
    force_walks(*one);
    warm(**one, last.queries, 10);
    Answer answer = search(**one, last.queries, 10, SearchParametersAPS());
    for (idx_t& label : answer.labels.values) label -= 10 * kSize;
    EXPECT_TRUE(reaches(last.truth(10).recalls(answer.labels), 0.95));
    work[one == &fresh ? 1 : 0] = answer.mean_vectors_read();
  }
  EXPECT_LT(work[0], 1.1 * work[1]);
  EXPECT_LT(statistics(index.get()).bytes.links, 1.15 * statistics(fresh.get()).bytes.links);
}

TEST(Links, RemovalsAloneAreRepaired) {
  const Data all = blob_data();
  const IndexPtr index = walking(all);
  constexpr idx_t kLeft = 6000;
  for (idx_t end = kRows; end > kLeft; end -= 1000)
    index->remove_ids(faiss::IDSelectorRange(end - 1000, end));
  force_walks(index);
  const Data left{all.base.slice(0, kLeft), all.queries};
  EXPECT_TRUE(reaches(warm_recalls(*index, left.queries, left.truth(10)), 0.95));
  size_t live = 0;
  for (const auto& [id, others] : links_by_id(index)) live += others.size();
  EXPECT_GT(live, kLeft * kDefaultLinks * 3 / 4);
}

TEST(Links, SavingCloningAndALayoutKeepThem) {
  const Data data = blob_data(kRows, 200);
  const IndexPtr index = make_maintained(kD, "Maintain,IVF,APS,Links16");
  index->add(data.base.n(), data.base[0]);
  index->remove_ids(faiss::IDSelectorRange(0, 100));
  force_walks(index);
  adaptive(index).learning = false;

  const Data left{data.base.slice(100, kRows - 100), data.queries};
  faiss::VectorIOWriter layout;
  write_layout(*index, layout);
  faiss::VectorIOReader reader;
  reader.data = layout.data;
  idx_t next = 0;
  const auto next_row = [&](idx_t& id, float* x) {
    if (next == data.base.n()) return false;
    std::copy_n(data.base[id = next++], kD, x);
    return true;
  };
  for (const IndexPtr& copy : {loaded(saved(*index)), IndexPtr(faiss_aps::clone_index(index.get())),
                               IndexPtr(read_layout(reader, kD, next_row))}) {
    EXPECT_EQ(adaptive(copy).links(), 16);
    EXPECT_EQ(statistics(copy.get()).unlinked, 0);
    Answer after = search(*copy, data.queries, 10, SearchParametersAPS());
    EXPECT_TRUE(links_by_id(copy) == links_by_id(index));
    EXPECT_GT(mean_followed(after), 0);
    for (idx_t& label : after.labels.values) label -= 100;
    EXPECT_TRUE(reaches(left.truth(10).recalls(after.labels), 0.95));
  }
  faiss::VectorIOReader plain;
  plain.data = saved(*index);
  EXPECT_EQ(IndexPtr(faiss::read_index(&plain))->ntotal, index->ntotal);
}

TEST(Links, CanBeAddedChangedAndRemovedLater) {
  const Data data = blob_data();
  const IndexPtr index = build(data);
  for (const size_t count : {32, 12}) {
    adaptive(index).set_links(count);
    force_walks(index);
    EXPECT_TRUE(keeps_promise(warm_recalls(*index, data.queries, data.truth(10)), 0.95));
  }
  adaptive(index).set_links(0);
  EXPECT_EQ(statistics(index.get()).bytes.links, 0);
  EXPECT_EQ(mean_followed(search(*index, data.queries, 10, at(0.95F))), 0);
}

TEST(Links, FollowMergesUpdatesAndEditsFromOutside) {
  Data data = blob_data();
  const IndexPtr index = build({data.base.slice(0, kRows / 2), {}}, "IVF128,APS,Links");
  const IndexPtr other(faiss_aps::clone_index(index.get()));
  (*other).reset();
  other->add(kRows / 2, data.base[kRows / 2]);
  index->merge_from(*other, kRows / 2);

  faiss::IndexIVF& ivf = adaptive(index).ivf();
  ivf.set_direct_map_type(faiss::DirectMap::Hashtable);
  const Vectors changed = blob(2000, 14, 7);
  ivf.update_vectors(2000, ids_from(0, 2000).data(), changed[0]);
  std::ranges::copy(changed.values, data.base[0]);

  // The last vector of each list moves, behind our back.
  ivf.set_direct_map_type(faiss::DirectMap::NoMap);
  for (size_t list = 0; list < ivf.nlist; ++list) {
    const size_t last = ivf.get_list_size(list) - 1;
    const idx_t id = ivf.invlists->get_single_id(list, last);
    data.base[id][0] += 0.5F;
    ivf.invlists->update_entry(list, last, id, reinterpret_cast<const uint8_t*>(data.base[id]));
  }
  EXPECT_EQ(statistics(index.get()).unlinked, 0);
  force_walks(index);
  EXPECT_TRUE(keeps_promise(warm_recalls(*index, data.queries, data.truth(10)), 0.95));
}

TEST(Links, CopiesOfOneVectorDoNotTrapAWalk) {
  Data data = blob_data();
  for (size_t i = 0; i < kRows / 2; ++i)
    std::copy_n(data.base[kRows - 1 - i % 100], kD, data.base[i]);
  EXPECT_TRUE(reaches(warm_recalls(*walking(data), data.queries, data.truth(10)), 0.95));
}

TEST(Links, ThreadsSearchWhileTheWorkerLinks) {
  const Data data = blob_data(6000, 100);
  const IndexPtr index = make_maintained(kD, "Maintain,IVF,APS,Links");
  index->add(4000, data.base[0]);
  force_walks(index);
  maintained(index).set_background(true);
  {
    const std::jthread reader([&](const std::stop_token& stop) {
      while (!stop.stop_requested())
        EXPECT_THAT(search(*index, data.queries, 5).labels.values, testing::Each(testing::Ge(0)));
    });
    for (idx_t next = 4000; next < 6000; next += 100) {
      index->add(100, data.base[next]);
      index->remove_ids(faiss::IDSelectorRange(next - 4000, next - 3950));
    }
    while (statistics(index.get()).unlinked > 0) std::this_thread::yield();
  }
  EXPECT_EQ(index->ntotal, 5000);
}

TEST(Links, AreRefusedWhereTheyCannotWork) {
  const auto refusal = [](const char* description) {
    return error_of([&] { IndexPtr(faiss_aps::index_factory(kD, description)); });
  };
  EXPECT_THAT(refusal("IVF16,PQ8,APS,Links"), HasSubstr("whole float vectors"));
  EXPECT_THAT(refusal("IVF16,PQ8,APS,Rerank,Links"), HasSubstr("whole float vectors"));
  EXPECT_THAT(refusal("Maintain,IVF,SQ8,APS,Links"), HasSubstr("whole float vectors"));
  EXPECT_THAT(refusal("IVF16,Links,APS"), HasSubstr("after APS"));
  EXPECT_THAT(refusal("IVF16,APS,Links4"), HasSubstr("8 to 128"));
  EXPECT_THAT(refusal("IVF16,APS,Links0"), HasSubstr("Links48"));
}

}  // namespace
}  // namespace faiss_aps::test
