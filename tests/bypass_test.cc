// FAISS's ways to search or edit an IVF index that skip our overrides, and its wrappers. On each,
// the result is right or the call is refused.
#include <faiss/AutoTune.h>
#include <faiss/IVFlib.h>
#include <faiss/IndexFlat.h>
#include <faiss/IndexHNSW.h>
#include <faiss/IndexIDMap.h>
#include <faiss/IndexIVFIndependentQuantizer.h>
#include <faiss/IndexRefine.h>
#include <faiss/IndexReplicas.h>
#include <faiss/IndexShards.h>
#include <faiss/clone_index.h>
#include <faiss/impl/AuxIndexStructures.h>
#include <faiss/invlists/OnDiskInvertedLists.h>
#include <faiss/utils/Heap.h>

#include <cstring>

#include "faiss_ext/faiss_versions.h"
#include "tests/maintained.h"

namespace faiss_aps::test {
namespace {

using testing::HasSubstr;

class Bypass : public testing::Test {
 protected:
  static constexpr size_t kN = 6000;
  static constexpr size_t kD = 16;
  static constexpr size_t kK = 10;

  IndexPtr trained(const std::string& description = "IVF32,APS0.9") const {
    IndexPtr index(faiss_aps::index_factory(kD, description.c_str()));
    index->train(data_.base.n(), data_.base[0]);
    return index;
  }

  // Adds rows under their own numbers.
  void add(faiss::Index& index, size_t first = 0, size_t count = kN) const {
    index.add_with_ids(static_cast<idx_t>(count), data_.base[first],
                       ids_from(static_cast<idx_t>(first), count).data());
  }

  IndexPtr filled(const std::string& description = "IVF32,APS0.9") const {
    IndexPtr index = trained(description);
    add(*index);
    return index;
  }

  testing::AssertionResult is_right(const Labels& found) const {
    return reaches(truth_.recalls(found), 0.9);
  }

  testing::AssertionResult is_right(const faiss::Index& index) const {
    return is_right(search(index, data_.queries, kK).labels);
  }

  testing::AssertionResult holds_only(const faiss::Index& index, idx_t first, idx_t end) const {
    return reaches(filtered_recalls(data_, faiss::IDSelectorRange(first, end),
                                    search(index, data_.queries, kK).labels),
                   0.9);
  }

  Data data_ = mixture(kN, kD, 300);
  Truth truth_ = data_.truth(kK);
  Answer out_{{300, kK}, {300, kK}};
};

TEST_F(Bypass, SearchesThatEnterBelowOurs) {
  const IndexPtr index = filled();
  const faiss::IndexIVF& ivf = adaptive(index).ivf();
  const float* x = data_.queries[0];
  const auto take = [&] { return std::exchange(out_.labels, {300, kK}); };

  Labels lists(300, ivf.nprobe);
  Vectors list_distances(300, ivf.nprobe);
  ivf.quantizer->search(300, x, lists.d(), list_distances[0], lists[0]);
  ivf.search_preassigned(300, x, kK, lists[0], list_distances[0], out_.distances[0], out_.labels[0],
                         false);
  EXPECT_TRUE(is_right(take()));

  faiss::ivflib::search_and_return_centroids(&*index, 300, x, kK, out_.distances[0], out_.labels[0],
                                             nullptr, nullptr);
  EXPECT_TRUE(is_right(take()));

  std::vector<uint8_t> codes(300 * kK * ivf.code_size);
  ivf.search_and_return_codes(300, x, kK, out_.distances[0], out_.labels[0], codes.data());
  EXPECT_EQ(std::memcmp(codes.data(), data_.base[out_.labels[0][0]], ivf.code_size), 0);
  EXPECT_TRUE(is_right(take()));

  faiss::SearchParametersIVF params;
  params.nprobe = ivf.nprobe;
  faiss::ivflib::search_with_parameters(&*index, 300, x, kK, out_.distances[0], out_.labels[0],
                                        &params);
  EXPECT_TRUE(is_right(take()));
}

TEST_F(Bypass, AStockFileMeetsTheTargetInPlainFaiss) {
  for (const char* description : {"IVF32,APS0.9", "IDMap,RR16,IVF32_HNSW8,APS0.9"}) {
    faiss::VectorIOWriter writer;
    faiss::write_index(filled(description).get(), &writer);
    faiss::VectorIOReader reader;
    reader.data = writer.data;
    EXPECT_TRUE(is_right(*IndexPtr(faiss::read_index(&reader)))) << description;
  }
  faiss::VectorIOWriter writer;
  const IndexPtr kept = filled("Maintain,IVF32,APS");
  EXPECT_THROW(faiss::write_index(kept.get(), &writer), faiss::FaissException);
  EXPECT_THROW(faiss::clone_index(kept.get()), faiss::FaissException);
}

TEST_F(Bypass, ASlidingWindowThatKeepsItsSizeAndMovesToOtherLists) {
  for (size_t slice = 0; slice < 3; ++slice) {
    std::ranges::copy(Mixture(kD).draw(2000, slice, 5 * slice, 5 * slice + 5).values,
                      data_.base[2000 * slice]);
  }
  const IndexPtr empty = trained();
  const IndexPtr index(faiss_aps::clone_index(empty.get()));
  faiss::ivflib::SlidingIndexWindow window(index.get());
  for (idx_t first = 0; first < 6000; first += 2000) {
    const IndexPtr slice(faiss_aps::clone_index(empty.get()));
    add(*slice, first, 2000);
    window.step(slice.get(), first > 0);
    data_.queries = Mixture(kD).draw(300, 7, first / 400, first / 400 + 5);
    EXPECT_TRUE(holds_only(*index, first, first + 2000)) << first;
  }
}

TEST_F(Bypass, RangesOfListsSwappedOutAndIn) {
  const IndexPtr index = filled();
  faiss::ArrayInvertedLists taken(20, adaptive(index).ivf().code_size);
  faiss::ivflib::set_invlist_range(index.get(), 0, 20, &taken);
  std::vector<idx_t> gone;
  for (const auto& ids : taken.ids) gone.insert(gone.end(), ids.data(), ids.data() + ids.size());
  const faiss::IDSelectorBatch is_gone(gone.size(), gone.data());
  EXPECT_TRUE(reaches(filtered_recalls(data_, faiss::IDSelectorNot(&is_gone),
                                       search(*index, data_.queries, kK).labels),
                      0.9));
  faiss::ivflib::set_invlist_range(index.get(), 0, 20, &taken);
  EXPECT_TRUE(is_right(*index));
}

TEST_F(Bypass, ListsAndCentroidsPermuted) {
  const std::vector<idx_t> reversed = ids_from(31, 32, -1);
  for (const char* description : {"IVF32,APS0.9", "IVF32_HNSW8,PQ8x4np,APS0.9,Rerank"}) {
    const IndexPtr index = filled(description);
    faiss::IndexIVF& ivf = adaptive(index).ivf();
    if (auto* graph = dynamic_cast<faiss::IndexHNSW*>(ivf.quantizer)) {
      graph->permute_entries(reversed.data());
    } else {
      dynamic_cast<faiss::IndexFlat&>(*ivf.quantizer).permute_entries(reversed.data());
    }
    dynamic_cast<faiss::ArrayInvertedLists&>(*ivf.invlists).permute_invlists(reversed.data());
    EXPECT_TRUE(is_right(*index)) << description;
  }
}

TEST_F(Bypass, RawWritesInTheMiddleOfListsAndCentroidsCountAfterResync) {
  const IndexPtr index = filled();
  faiss::IndexIVF& ivf = adaptive(index).ivf();
  const auto shift = [](float* values, size_t count) {
    for (float& value : std::span(values, count)) value = 3 - value;
  };
  for (auto& codes : dynamic_cast<faiss::ArrayInvertedLists&>(*ivf.invlists).codes)
    shift(reinterpret_cast<float*>(codes.data()), codes.size() / sizeof(float));
  shift(dynamic_cast<faiss::IndexFlat&>(*ivf.quantizer).get_xb(), 32 * kD);
  Vectors queries = data_.queries;
  shift(queries[0], queries.values.size());
  adaptive(index).resync();
  EXPECT_TRUE(is_right(search(*index, queries, kK).labels));
}

TEST_F(Bypass, FaissEditsTheListsItself) {
  const IndexPtr index = trained();
  const IndexPtr other(faiss::clone_index(index.get()));
  faiss::IndexIVF& ivf = adaptive(index).ivf();
  add(*index, 0, 2000);
  add(*other, 2000, 4000);
  ivf.invlists->merge_from(dynamic_cast<faiss::IndexIVF&>(*other).invlists, 0);
  ivf.ntotal = kN;
  EXPECT_TRUE(is_right(*index));
  ivf.ntotal -=
      static_cast<idx_t>(ivf.direct_map.remove_ids(faiss::IDSelectorRange(3000, kN), ivf.invlists));
  EXPECT_TRUE(holds_only(*index, 0, 3000));
  EXPECT_THROW(other->merge_from(*index), faiss::FaissException);

  // With no edit of ours before it, an automatic id must still be new.
  ivf.invlists->add_entry(0, 9000, reinterpret_cast<const uint8_t*>(data_.base[0]));
  ++ivf.ntotal;
  index->add(1, data_.queries[0]);
  EXPECT_EQ(search(*index, data_.queries, 1).labels[0][0], 9001);
}

TEST_F(Bypass, CodesAddedWithoutUsAreFoundAndTheReferenceSaysSo) {
  const IndexPtr index = trained("IVF32,PQ16x4np,APS");
  dynamic_cast<faiss::IndexIVFPQ&>(*index).add_core_o(kN, data_.base[0], nullptr, nullptr);
  EXPECT_THAT(statistics(index.get()).reference, HasSubstr("not the original"));
  adaptive(index).ivf().reconstruct_n(0, kN, data_.base[0]);
  EXPECT_TRUE(reaches(data_.truth(kK).recalls(search(*index, data_.queries, kK).labels), 0.95));
}

TEST_F(Bypass, ListsOnDiskCanBeWrittenSearchedAndSaved) {
  const TempFolder folder;
  const IndexPtr index = trained();
  faiss::IndexIVF& ivf = adaptive(index).ivf();
  ivf.replace_invlists(
      new faiss::OnDiskInvertedLists(32, ivf.code_size, (folder / "lists").c_str()), true);
  for (size_t first = 0; first < kN; first += 1500) add(*index, first, 1500);
  EXPECT_TRUE(is_right(*index));
  index->remove_ids(faiss::IDSelectorRange(0, 1000));
  EXPECT_TRUE(holds_only(*index, 1000, kN));
  EXPECT_TRUE(holds_only(*loaded(saved(*index)), 1000, kN));
  EXPECT_THAT(error_of([&] { IndexMaintained{&ivf}; }), HasSubstr("on disk"));
}

TEST_F(Bypass, StackedListsAreSearchedAndRefuseWrites) {
  const IndexPtr index = trained();
  const IndexPtr left(faiss::clone_index(index.get()));
  const IndexPtr right(faiss::clone_index(index.get()));
  add(*left, 0, 2000);
  add(*right, 2000, 4000);
  std::array<const faiss::InvertedLists*, 2> parts{
      faiss::ivflib::extract_index_ivf(&*left)->invlists,
      faiss::ivflib::extract_index_ivf(&*right)->invlists};
  adaptive(index).ivf().replace_invlists(new faiss::HStackInvertedLists(2, parts.data()), true);
  index->ntotal = kN;
  EXPECT_TRUE(is_right(*index));
  EXPECT_THAT(error_of([&] { add(*index, 0, 1); }), HasSubstr("read-only"));
}

TEST_F(Bypass, ListsThatCanOnlyBeIteratedTakeWritesAndTheStockSearch) {
  struct HostLists : faiss::ArrayInvertedLists {
    using ArrayInvertedLists::ArrayInvertedLists;

    bool is_empty(size_t list, void* /*context*/) const override { return list_size(list) == 0; }
  };
  const IndexPtr index = trained();
  faiss::IndexIVF& ivf = adaptive(index).ivf();
  ivf.replace_invlists(new HostLists(32, ivf.code_size), true);
  ivf.invlists->use_iterator = true;
  add(*index);
  EXPECT_THAT(error_of([&] { search(*index, data_.queries, kK); }), HasSubstr("adaptive = false"));
  adaptive(index).adaptive = false;
  ivf.nprobe = 16;
  EXPECT_TRUE(is_right(*index));
}

TEST_F(Bypass, AQuantizerThatShowsNoCentroidsTakesWritesAndTheStockSearch) {
  const IndexPtr index = filled("IMI2x3,APS0.9");
  faiss::IndexIVF& ivf = adaptive(index).ivf();
  ivf.quantizer->ntotal = 0;  // as in a MultiIndexQuantizer2 that was given its centroids
  EXPECT_THAT(error_of([&] { add(*index); }), HasSubstr("0 centroids"));
  adaptive(index).adaptive = false;
  ivf.reset();
  add(*index);
  ivf.nprobe = 32;
  EXPECT_TRUE(is_right(*index));
}

TEST_F(Bypass, ReplacedListsAreMaintainedOnlyIfTheyAreFaisssOwn) {
  struct HostLists : faiss::ArrayInvertedLists {
    using ArrayInvertedLists::ArrayInvertedLists;
  };
  const IndexPtr index = trained("IVF2,APS0.9");
  faiss::IndexIVF& ivf = adaptive(index).ivf();
  ivf.replace_invlists(new HostLists(2, ivf.code_size), true);
  EXPECT_THAT(error_of([&] { IndexMaintained{&ivf}; }), HasSubstr("a class of the host's"));
  ivf.replace_invlists(new faiss::ArrayInvertedLists(2, ivf.code_size), true);
  IndexMaintained kept(&ivf);
  kept.set_maintenance_options({.latency = fixed_latency()});
  add(kept);
  EXPECT_GT(kept.maintain().lists_after, 2);
  EXPECT_TRUE(is_right(kept));
}

TEST_F(Bypass, ListsThatAreViewsOfAFileAreSearchedAndRefuseWrites) {
  if (kMapViewsFlag == 0) GTEST_SKIP() << "this FAISS has no IO_FLAG_MMAP_IFC";
  const TempFolder folder;
  const std::string path = folder / "index";
  faiss_aps::write_index(filled("IVF32,PQ8x4np,APS0.9,Rerank").get(), path.c_str());
  const IndexPtr mapped(faiss_aps::read_index(path.c_str(), kMapViewsFlag));
  EXPECT_TRUE(is_right(*mapped));
  EXPECT_THAT(error_of([&] { add(*mapped, 0, 1); }), HasSubstr("mapped"));
  EXPECT_THAT(error_of([&] { mapped->remove_ids(faiss::IDSelectorAll()); }), HasSubstr("mapped"));
  const IndexPtr copy(faiss_aps::clone_index(mapped.get()));
  EXPECT_EQ(copy->remove_ids(faiss::IDSelectorRange(0, 1000)), 1000);
  EXPECT_TRUE(holds_only(*copy, 1000, kN));

  // With one vector, the first list is empty and so is no view.
  const IndexPtr sparse = trained();
  const idx_t last_list = 31;
  adaptive(sparse).ivf().add_core(1, data_.base[0], nullptr, &last_list);
  faiss_aps::write_index(sparse.get(), path.c_str());
  EXPECT_THAT(error_of([&] { add(*IndexPtr(faiss_aps::read_index(path.c_str(), kMapViewsFlag))); }),
              HasSubstr("mapped"));
}

TEST_F(Bypass, ParameterSpaceSetsAFloorAndACap) {
  const IndexPtr index = filled("IDMap,RR16,IVF32,APS0.9");
  const faiss::ParameterSpace space;
  space.set_index_parameters(index.get(), "nprobe=20");
  for (const QueryStats& query : search(*index, data_.queries, kK, SearchParametersAPS()).stats)
    ASSERT_GE(query.lists, 20);
  space.set_index_parameters(index.get(), "nprobe=1");
  EXPECT_TRUE(is_right(*index));
  space.set_index_parameters(index.get(), "max_codes=50");
  EXPECT_EQ(search(*index, data_.queries, kK, SearchParametersAPS()).mean_vectors_read(), 50);
  EXPECT_THROW(space.set_index_parameter(index.get(), "recall_target", 0.5), faiss::FaissException);
  EXPECT_THROW(space.set_index_parameter(filled("Maintain,IVF32,APS").get(), "nprobe", 20),
               faiss::FaissException);
}

TEST_F(Bypass, AStockRefinementTakesOurParametersOnlyInsideItsOwn) {
  const IndexPtr leaf = filled();
  const auto index = std::make_unique<faiss::IndexRefineFlat>(leaf.get(), data_.base[0]);
  EXPECT_TRUE(is_right(*index));
  SearchParametersAPS exact = at(1);
  EXPECT_THROW(search(*index, data_.queries, kK, &exact), faiss::FaissException);
  faiss::IndexRefineSearchParameters outer;
  outer.base_index_params = &exact;
  EXPECT_EQ(cli::mean(truth_.recalls(search(*index, data_.queries, kK, &outer).labels)), 1);
}

TEST_F(Bypass, AnIdMapPassesRangeSearchesAndTheirFilters) {
  const IndexPtr index = trained("IDMap,IVF32,APS1");
  index->add_with_ids(kN, data_.base[0], ids_from(kN - 1, kN, -1).data());
  faiss::IDSelectorRange last_ten(kN - 10, kN);
  faiss::SearchParameters params;
  params.sel = &last_ten;
  faiss::RangeSearchResult found(1);
  index->range_search(1, data_.queries[0], 1e9, &found, &params);
  EXPECT_THAT(std::span(found.labels, found.lims[1]),
              testing::UnorderedElementsAreArray(ids_from(kN - 10, 10)));
}

TEST_F(Bypass, ReplicasAndThreadedShardsTakeTheTargetAndCannotBeSaved) {
  const std::array parts{trained("IVF32,APS0.5"), trained("IVF32,APS0.5")};
  faiss::IndexReplicas replicas(static_cast<idx_t>(kD));
  for (const IndexPtr& part : parts) replicas.add_replica(part.get());
  replicas.add(kN, data_.base[0]);
  set_recall_target(&replicas, 0.9F);
  EXPECT_TRUE(is_right(replicas));
  EXPECT_THAT(error_of([&] { saved(replicas); }), HasSubstr("each part"));

  replicas.reset();
  faiss::IndexShards shards(static_cast<idx_t>(kD), true, false);
  for (const IndexPtr& part : parts) shards.add_shard(part.get());
  add(shards);
  EXPECT_TRUE(is_right(shards));
}

TEST_F(Bypass, AFilterHoldsAcrossShardsWhoseListsHaveDiverged) {
  std::vector<IndexPtr> parts;
  faiss::IndexShards shards(static_cast<idx_t>(kD), false, false);
  for (size_t part = 0; part < 4; ++part) {
    std::ranges::copy(Mixture(kD).draw(1500, part, 50 * part, 50 * part + 50).values,
                      data_.base[1500 * part]);
    add(*parts.emplace_back(make_maintained(kD, "Maintain,IVF,APS0.9")), 1500 * part, 1500);
    shards.add_shard(parts.back().get());
  }
  maintain(&shards);
  const std::vector<idx_t> every_fifth = ids_from(0, kN / 5, 5);
  faiss::IDSelectorBatch filter(every_fifth.size(), every_fifth.data());
  faiss::SearchParameters params;
  params.sel = &filter;
  try {
    out_ = search(shards, data_.queries, kK, &params);
  } catch (const faiss::FaissException& error) {
    // Before 1.12, FAISS's shards refuse parameters. The host then asks each and merges.
    EXPECT_THAT(error.what(), HasSubstr("params not supported"));
    Answer all{{0, kK}, {0, kK}};
    for (const IndexPtr& part : parts) {
      const Answer one = search(*part, data_.queries, kK, &params);
      std::ranges::copy(one.labels.values, std::back_inserter(all.labels.values));
      std::ranges::copy(one.distances.values, std::back_inserter(all.distances.values));
    }
    faiss::merge_knn_results<idx_t, faiss::CMin<float, int>>(
        300, kK, 4, all.distances[0], all.labels[0], out_.distances[0], out_.labels[0]);
  }
  EXPECT_TRUE(reaches(filtered_recalls(data_, filter, out_.labels), 0.9));
}

TEST_F(Bypass, AnIndependentQuantizerReadsOurNprobe) {
  faiss::IndexFlatL2 quantizer(kD);
  const IndexPtr inner(faiss_aps::index_factory(kD, "IVF32,APS0.9"));
  faiss::IndexIVFIndependentQuantizer outer(&quantizer, &adaptive(inner).ivf());
  outer.train(kN, data_.base[0]);
  outer.add(kN, data_.base[0]);
  EXPECT_TRUE(is_right(outer));
  EXPECT_THAT(error_of([&] { set_recall_target(&outer, 0.9F); }), HasSubstr("no recall target"));
}

}  // namespace
}  // namespace faiss_aps::test
