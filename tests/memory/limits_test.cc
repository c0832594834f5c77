// What is past a limit is refused before any memory is spent on it.
#include <faiss/IndexFlat.h>
#include <faiss/utils/utils.h>

#include "tests/memory/heap.h"
#include "tests/support.h"

namespace {
bool pretend_another_faiss = false;
}  // namespace

// The library's calls come here, as a program's own symbols come first.
std::string faiss::get_version() {
  return std::to_string(FAISS_VERSION_MAJOR) + "." + std::to_string(FAISS_VERSION_MINOR) + "." +
         (pretend_another_faiss ? "99" : std::to_string(FAISS_VERSION_PATCH));
}

namespace faiss_aps::test {
namespace {

using testing::HasSubstr;

std::string refusal(const std::function<void()>& action) {
  constexpr size_t kCap = size_t{4} << 20;
  return error_of([&] { measure_heap(action, kCap); });
}

std::string factory_refusal(int d, const char* description) {
  return refusal([&] { delete faiss_aps::index_factory(d, description); });
}

TEST(Limits, TooManyLists) {
  for (const char* description :
       {"IVF0,APS", "IVF16777217,APS", "IVF17M,PQ4,APS", "IVF99999k_HNSW32,APS", "IMI2x13,APS",
        "IMI2x40,APS", "Maintain,IVF2000000000,SQ8", "PCA4,IVF99999999999999999999999,APS"}) {
    EXPECT_THAT(factory_refusal(8, description), HasSubstr("1 to 16777216")) << description;
  }
  faiss::IndexFlatL2 quantizer(8);
  EXPECT_THAT(refusal([&] { IndexIVFFlatAPS(&quantizer, 8, SIZE_MAX); }), HasSubstr("nlist"));
  EXPECT_THAT(refusal([&] { IndexIVFPQAPS(&quantizer, 8, 1 << 30, 4, 8); }), HasSubstr("nlist"));
}

TEST(Limits, TooManyDimensions) {
  for (const int d : {-1, 0, 16'388, 2'000'000'000}) {
    for (const char* description : {"IVF16,APS", "IDMap,IVF16,PQ4,APS", "Maintain,IVF,SQ8"})
      EXPECT_THAT(factory_refusal(d, description), HasSubstr("1 to 16384")) << description;
  }
  faiss::IndexFlatL2 quantizer(1 << 28);
  EXPECT_THAT(refusal([&] { IndexIVFPQAPS(&quantizer, 1 << 28, 4, 4, 8); }), HasSubstr("16384"));
  EXPECT_NO_THROW(delete faiss_aps::index_factory(20'000, "PCA64,IVF16,APS"));
}

TEST(Limits, TooFewVectorsForTheLists) {
  const Vectors few = Mixture(8).draw(100, 1);
  const IndexPtr index(faiss_aps::index_factory(8, "IVF1M,APS"));
  EXPECT_THAT(refusal([&] { index->train(few.n(), few[0]); }), HasSubstr("at least 1048576"));
}

TEST(Limits, AFileThatClaimsMoreThanItHolds) {
  std::vector<uint8_t> file = saved(*build(mixture(100, 8, 1), "IVF1,APS"));
  std::fill_n(file.begin() + 8, 5, 0x7F);  // the count of vectors
  EXPECT_THAT(refusal([&] { loaded(file); }), HasSubstr("checksum"));
}

TEST(Limits, AnotherFaissThanTheOneWeWereBuiltFor) {
  const IndexPtr stock = build(mixture(100, 8, 1), "IVF1,Flat");
  auto* ivf = dynamic_cast<faiss::IndexIVF*>(stock.get());
  const std::vector<uint8_t> file = saved(*stock);
  const std::string built_for = faiss::get_version();
  pretend_another_faiss = true;
  const auto names_both = testing::AllOf(HasSubstr(built_for), HasSubstr(faiss::get_version()));
  EXPECT_THAT(factory_refusal(8, "IVF1,APS"), names_both);
  EXPECT_THAT(refusal([&] { loaded(file); }), names_both);
  EXPECT_THAT(refusal([&] { upgrade(ivf); }), names_both);
  EXPECT_THAT(refusal([&] { IndexMaintained{ivf}; }), names_both);
  EXPECT_THAT(refusal([&] { IndexIVFFlatAPS(ivf->quantizer, 8, 1); }), names_both);
  pretend_another_faiss = false;
}

}  // namespace
}  // namespace faiss_aps::test
