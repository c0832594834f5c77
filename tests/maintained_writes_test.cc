// No vector of a maintained index is lost, doubled or made less accurate.
#include <faiss/IndexPreTransform.h>
#include <faiss/IndexShards.h>
#include <faiss/clone_index.h>

#include <map>
#include <random>

#include "faiss_ext/faiss_versions.h"
#include "tests/maintained.h"

namespace faiss_aps::test {
namespace {

using testing::HasSubstr;
using Family = std::pair<const char*, faiss::MetricType>;

// Random writes, beside a map of what each id was stored as when it was written.
class Families : public testing::TestWithParam<Family> {
 protected:
  static constexpr size_t kD = 16;

  void write(size_t n, size_t blob, bool upsert) {
    const Vectors rows = source_.draw(n, random_(), blob, blob + 10);
    std::vector<idx_t> ids = ids_from(next_id_, n);
    next_id_ += static_cast<idx_t>(n);
    for (size_t i = 0; upsert && i + 1 < n; i += 2)
      ids[i] = static_cast<idx_t>(random_() % next_id_);
    if (upsert) {
      maintained(index_).upsert(rows.n(), rows[0], ids.data());
    } else {
      index_->add(rows.n(), rows[0]);
    }
    for (const idx_t id : ids) {
      stored_[id].resize(kD);
      index_->reconstruct(id, stored_[id].data());
    }
  }

  void step(size_t number) {
    const uint64_t choice = random_() % 8;
    if (choice < 4) {
      write(1 + random_() % 2500, 6 * number, choice == 0);
    } else if (choice < 6) {
      const auto first = static_cast<idx_t>(random_() % next_id_);
      const faiss::IDSelectorRange range(first, first + 2000);
      EXPECT_EQ(index_->remove_ids(range), std::erase_if(stored_, [&](const auto& entry) {
                  return range.is_member(entry.first);
                }));
    } else if (choice == 6) {
      maintain(index_.get());
    } else {
      index_ =
          number % 2 == 0 ? loaded(saved(*index_)) : IndexPtr(faiss_aps::clone_index(index_.get()));
    }
  }

  // A scan of all lists, by `index`, must rank exactly what was stored.
  void check(const faiss::Index& index, double least_recall, bool can_reconstruct = true) {
    ASSERT_EQ(index.ntotal, stored_.size());
    Data data{{0, kD}, source_.draw(20, random_()), index.metric_type};
    std::map<idx_t, idx_t> row_of;
    std::vector<float> now(kD);
    for (const auto& [id, vector] : stored_) {
      if (can_reconstruct) {
        index.reconstruct(id, now.data());
        ASSERT_EQ(now, vector) << id;
      }
      row_of[id] = static_cast<idx_t>(data.base.rows++);
      data.base.values.insert(data.base.values.end(), vector.begin(), vector.end());
    }
    faiss::SearchParametersIVF all_lists;
    all_lists.nprobe = maintained(index_).index->nlist;
    Labels found = search(index, data.queries, 5, &all_lists).labels;
    for (idx_t& label : found.values) label = row_of.at(label);
    ASSERT_GE(cli::mean(data.truth(5).recalls(found)), least_recall);
  }

  Mixture source_{kD};
  std::mt19937_64 random_;
  IndexPtr index_ = make_maintained(kD, GetParam().first, {}, GetParam().second);
  std::map<idx_t, std::vector<float>> stored_;
  idx_t next_id_ = 0;
};

TEST_P(Families, RandomOperationsAgreeWithAMap) {
  write(5000, 0, false);
  for (size_t number = 1; number <= 24; ++number) {
    step(number);
    ASSERT_NO_FATAL_FAILURE(check(*index_, 0.99)) << "step " << number;
  }
  maintain(index_.get());
  EXPECT_GT(maintained(index_).index->nlist, 16);

  // Plain FAISS decodes the same vectors from the file. Its FastScan rounds distances coarsely,
  // and in 1.10 cannot reconstruct after loading.
  faiss::VectorIOReader file;
  file.data = saved(*index_);
  if (std::string_view(GetParam().first).ends_with("Rerank")) return;
  const bool fast_scan = std::string_view(GetParam().first).find("fs") != std::string::npos;
  const IndexPtr plain(faiss::read_index(&file));
  dynamic_cast<faiss::IndexIVF&>(*plain).nprobe =
      maintained(index_).index->nlist;  // FastScan needs it here too.
  // Its RaBitQ estimates the distance to the original, and so ranks the decoded vectors otherwise.
  const double least_recall = fast_scan ? 0.6 : 0.95;
  check(*plain, is_rabitq(*maintained(index_).index) ? 0 : least_recall, !fast_scan);
}

std::vector<Family> families() {
  std::vector<Family> all{{"Maintain,IVF,APS", faiss::METRIC_INNER_PRODUCT},
                          {"Maintain,IVF,APS,Links8", faiss::METRIC_L2},
                          {"Maintain,IVF8_HNSW8,Flat", faiss::METRIC_L2},
                          {"Maintain,IVF8,SQ8", faiss::METRIC_L2},
                          {"Maintain,IVF8,SQ4", faiss::METRIC_INNER_PRODUCT},
                          {"Maintain,IVF8,PQ8np", faiss::METRIC_L2},
                          {"Maintain,IVF8_HNSW8,PQ4np,APS", faiss::METRIC_INNER_PRODUCT},
                          {"Maintain,IVF8,PQ4np,APS,Rerank", faiss::METRIC_L2},
                          {"Maintain,IVF8,PQ16x4fs", faiss::METRIC_L2},
                          {"Maintain,IVF8,PQ16x4fsr", faiss::METRIC_L2},
                          {"Maintain,IVF8,RQ3x4_Nfloat", faiss::METRIC_L2}};
  if (kHasRabitq) all.emplace_back("Maintain,IVF8,RaBitQ", faiss::METRIC_L2);
  return all;
}

INSTANTIATE_TEST_SUITE_P(Every, Families, testing::ValuesIn(families()), [](const auto& info) {
  std::string name = info.param.first;
  std::ranges::replace(name, ',', '_');
  return name;
});

TEST(MaintainedWrites, AnUpsertMovesAnIdAndItsLastRowCounts) {
  const Data data = mixture(20'000, 32, 2001);
  const IndexPtr index = make_maintained(32, "Maintain,IVF64,APS");
  index->add(data.base.n(), data.base[0]);
  Vectors far = data.queries;
  for (float& v : far.values) v += 10;
  std::vector<idx_t> ids = ids_from(0, 2001);
  ids.back() = 0;
  maintained(index).upsert(far.n(), far[0], ids.data());
  maintain(index.get());
  EXPECT_EQ(index->ntotal, 20'000);
  EXPECT_THAT(search(*index, data.base.slice(0, 2000), 1).labels.values,
              testing::Each(testing::Ge(2000)));
  EXPECT_EQ(search(*index, far.slice(1, 2000), 1).labels.values,
            std::vector(ids.begin() + 1, ids.end()));
  std::vector<float> stored(32);
  index->reconstruct(0, stored.data());
  EXPECT_THAT(stored, testing::ElementsAreArray(far[2000], 32));
}

TEST(MaintainedWrites, WorksInsideTransformsAndWithoutAnIdMap) {
  Data data = mixture(10'000);
  data.metric = faiss::METRIC_INNER_PRODUCT;
  const IndexPtr index(
      faiss_aps::index_factory(32, "Maintain,IDMap,L2norm,IVF,APS0.9", data.metric));
  auto& inner =
      dynamic_cast<IndexMaintained&>(*dynamic_cast<faiss::IndexPreTransform&>(*index).index);
  inner.set_maintenance_options({.latency = fixed_latency()});
  const std::vector<idx_t> ids = ids_from(0, 10'000);
  for (size_t first = 0; first < 10'000; first += 100)
    index->add_with_ids(100, data.base[first], &ids[first]);
  EXPECT_TRUE(maintain(index.get()).finished);
  normalise(data.base);
  for (const IndexPtr& copy :
       {loaded(saved(*index)), IndexPtr(faiss_aps::clone_index(index.get()))}) {
    EXPECT_TRUE(reaches(data.truth(10).recalls(search(*copy, data.queries, 10).labels), 0.9));
    EXPECT_GT(maintain(copy.get()).lists_after, 10);
  }
}

TEST(MaintainedWrites, AFailureInMidActionLeavesTheIndexWhole) {
  const Data data = mixture(12'000);
  const IndexPtr index = make_maintained(32, "Maintain,IVF4,PQ8np,APS0.9", {.on_writes = false});
  std::atomic<int64_t> calls_left = INT64_MAX;
  adaptive(index).supply_originals([&](idx_t id, float* out) {
    if (calls_left-- < 0) throw std::runtime_error("the host is down");
    std::copy_n(data.base[id], 32, out);
  });
  index->add(data.base.n(), data.base[0]);
  size_t failures = 0;
  bool finished = false;
  for (int64_t allowed = 1000; !finished; allowed += allowed / 4) {
    calls_left = allowed;
    try {
      finished = maintain(index.get()).finished;
    } catch (const std::runtime_error&) {
      ++failures;
    }
    calls_left = INT64_MAX;
    const Answer all = search(*index, data.queries.slice(0, 1), 12'001);
    std::vector<idx_t> ids = all.labels.values;
    std::ranges::sort(ids);
    ASSERT_EQ(ids, ids_from(-1, 12'001)) << allowed;
  }
  EXPECT_GT(failures, 5);
  EXPECT_TRUE(reaches(data.truth(10).recalls(search(*index, data.queries, 10).labels), 0.9));
}

TEST(MaintainedWrites, ShardsMeetTheTargetTogetherAndMerge) {
  for (const bool by_blob : {false, true}) {
    Data data = mixture(24'000);
    std::vector<IndexPtr> parts;
    faiss::IndexShards shards(32, false, false);
    for (size_t part = 0; part < 4; ++part) {
      if (by_blob)
        std::ranges::copy(Mixture(32).draw(6000, part, 50 * part, 50 * part + 50).values,
                          data.base[6000 * part]);
      parts.push_back(make_maintained(32, "Maintain,IVF,APS"));
      parts.back()->add_with_ids(6000, data.base[6000 * part],
                                 ids_from(static_cast<idx_t>(6000 * part), 6000).data());
      shards.add_shard(parts.back().get());
    }
    set_recall_target(&shards, 0.9F);
    EXPECT_TRUE(maintain(&shards).finished);
    EXPECT_TRUE(reaches(data.truth(10).recalls(search(shards, data.queries, 10).labels), 0.9));

    EXPECT_THAT(error_of([&] { parts[0]->merge_from(*parts[1], -1); }), HasSubstr("id 5999"));
    parts[0]->merge_from(*parts[1]);
    EXPECT_EQ(parts[1]->ntotal, 0);
    faiss::IDSelectorRange filter(3000, 9000);
    EXPECT_TRUE(
        reaches(filtered_recalls(data, filter,
                                 search(*parts[0], data.queries, 10, at(0.9F, &filter)).labels),
                0.9));
  }
  const IndexPtr lossy = build(mixture(5000), "Maintain,IVF8,SQ4");
  EXPECT_THAT(error_of([&] { make_maintained(32, "Maintain,IVF8,SQ4")->merge_from(*lossy); }),
              HasSubstr("less accurate"));
}

}  // namespace
}  // namespace faiss_aps::test
