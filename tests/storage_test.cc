// Saving, loading and cloning.
#include <sys/resource.h>

#include <csignal>
#include <typeinfo>

#include "tests/support.h"

namespace faiss_aps::test {
namespace {

using testing::HasSubstr;

class Storage : public testing::Test {
 protected:
  Data data_ = mixture(2000, 16, 200);
  IndexPtr index_ = build(data_, "IVF16,APS0.9");
  TempFolder folder_;
  std::string path_ = folder_ / "index";
};

TEST_F(Storage, ARoundTripKeepsTargetCalibrationAndAnswers) {
  data_.metric = faiss::METRIC_INNER_PRODUCT;
  for (const char* description :
       {"IVF16,APS0.8", "IDMap2,L2norm,IVF16_HNSW8,APS0.8", "IVF16,APS0.8,RFlat"}) {
    const IndexPtr index = build(data_, description);
    adaptive(index).learning = false;
    faiss_aps::write_index(index.get(), path_.c_str());
    for (const IndexPtr& copy :
         {IndexPtr(faiss_aps::read_index(path_.c_str())), loaded(saved(*index)),
          IndexPtr(faiss_aps::clone_index(index.get()))}) {
      EXPECT_EQ(get_recall_target(copy.get()), 0.8F);
      EXPECT_EQ(search(*copy, data_.queries, 10), search(*index, data_.queries, 10));
      EXPECT_TRUE(adaptive(copy).ivf().cp.spherical);
    }
  }
}

TEST_F(Storage, AnUntrainedIndexRoundTrips) {
  const IndexPtr copy = loaded(saved(*IndexPtr(faiss_aps::index_factory(16, "IVF16,APS0.9"))));
  copy->train(data_.base.n(), data_.base[0]);
  copy->add(data_.base.n(), data_.base[0]);
  EXPECT_EQ(search(*copy, data_.queries, 10), search(*index_, data_.queries, 10));
}

TEST_F(Storage, PlainFaissReadsOurFileAndWeReadItsAsStock) {
  faiss_aps::write_index(index_.get(), path_.c_str());
  const IndexPtr stock(faiss::read_index(path_.c_str()));
  EXPECT_TRUE(reaches(data_.truth(10).recalls(search(*stock, data_.queries, 10).labels), 0.9));
  faiss::write_index(stock.get(), path_.c_str());
  const IndexPtr again(faiss_aps::read_index(path_.c_str()));
  const faiss::Index& read = *again;
  EXPECT_EQ(typeid(read), typeid(faiss::IndexIVFFlat));
}

TEST_F(Storage, CutAndDamagedFilesAreRefused) {
  const std::vector<uint8_t> whole = saved(*index_);
  std::vector<size_t> places;
  for (size_t i = 0; i < 50; ++i)
    places.insert(places.end(), {i, whole.size() * i / 50, whole.size() - 1 - i});
  const auto expect_refusal = [&](const std::vector<uint8_t>& bytes, size_t place) {
    const std::string path = folder_.write("bad", std::string(bytes.begin(), bytes.end()));
    EXPECT_THAT(error_of([&] { delete faiss_aps::read_index(path.c_str()); }),
                HasSubstr("cut or damaged"))
        << place;
    EXPECT_THAT(error_of([&] { loaded(bytes); }), HasSubstr("cut or damaged")) << place;
  };
  for (const size_t place : places) {
    expect_refusal({whole.data(), whole.data() + place}, place);
    std::vector<uint8_t> changed = whole;
    changed[place] ^= 0x40;
    expect_refusal(changed, place);
  }
}

TEST_F(Storage, AFailingWriterIsReported) {
  struct Failing : faiss::IOWriter {
    size_t room = 0;
    size_t operator()(const void* /*data*/, size_t size, size_t items) override {
      if (size * items > room) return 0;
      room -= size * items;
      return items;
    }
  };
  const size_t size = saved(*index_).size();
  for (const size_t room : {size_t{0}, size / 2, size - 100, size - 1}) {
    Failing writer;
    writer.room = room;
    EXPECT_THROW(faiss_aps::write_index(index_.get(), &writer), faiss::FaissException);
  }
}

TEST_F(Storage, TheOldFileSurvivesAFailedSave) {
  faiss_aps::write_index(index_.get(), path_.c_str());
  set_recall_target(index_.get(), 0.5F);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{50'000, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_THROW(faiss_aps::write_index(index_.get(), path_.c_str()), faiss::FaissException);
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_EQ(get_recall_target(IndexPtr(faiss_aps::read_index(path_.c_str())).get()), 0.9F);
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder_.path())), 1);
}

TEST_F(Storage, SavingKeepsLinksAndPermissions) {
  namespace fs = std::filesystem;
  folder_.write("index", "old");
  fs::permissions(path_, fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink(path_, folder_ / "link");
  faiss_aps::write_index(index_.get(), (folder_ / "link").c_str());
  EXPECT_TRUE(fs::is_symlink(folder_ / "link"));
  EXPECT_EQ(fs::file_size(path_), saved(*index_).size());
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Storage, AMappedIndexSearchesRefusesWritesAndCanBeSavedOverItself) {
  adaptive(index_).learning = false;
  const Answer expected = search(*index_, data_.queries, 10);
  faiss_aps::write_index(index_.get(), path_.c_str());
  const IndexPtr mapped(faiss_aps::read_index(path_.c_str(), faiss::IO_FLAG_MMAP));
  EXPECT_THAT(error_of([&] { mapped->add(1, data_.base[0]); }), HasSubstr("mapped"));
  EXPECT_THAT(error_of([&] { mapped->remove_ids(faiss::IDSelectorAll()); }), HasSubstr("mapped"));
  EXPECT_THAT(error_of([&] { (*mapped).reset(); }), HasSubstr("mapped"));
  faiss_aps::write_index(mapped.get(), path_.c_str());
  EXPECT_EQ(search(*mapped, data_.queries, 10), expected);
  EXPECT_EQ(search(*IndexPtr(faiss_aps::read_index(path_.c_str())), data_.queries, 10), expected);
}

TEST_F(Storage, StackedListsAreNotSharedWithACopy) {
  const IndexPtr stacked(faiss_aps::clone_index(index_.get()));
  const faiss::InvertedLists* part = adaptive(index_).ivf().invlists;
  adaptive(stacked).ivf().replace_invlists(new faiss::HStackInvertedLists(1, &part), true);
  EXPECT_THAT(error_of([&] { saved(*stacked); }), HasSubstr("stacked"));
  EXPECT_THAT(error_of([&] { delete faiss_aps::clone_index(stacked.get()); }),
              HasSubstr("stacked"));
}

TEST_F(Storage, AFileHoldsNoQueryAndNoDeletedVector) {
  search(*index_, data_.queries, 10);
  calibrate(index_.get(), data_.queries.n(), data_.queries[0]);
  index_->remove_ids(faiss::IDSelectorRange(0, 200));
  const std::vector<uint8_t> bytes = saved(*index_);
  const auto holds = [&](const float* x) {
    return !std::ranges::search(bytes, std::span(reinterpret_cast<const uint8_t*>(x), 16)).empty();
  };
  EXPECT_TRUE(holds(data_.base[200]));
  for (size_t row = 0; row < 200; ++row)
    ASSERT_FALSE(holds(data_.queries[row]) || holds(data_.base[row]));
}

}  // namespace
}  // namespace faiss_aps::test
