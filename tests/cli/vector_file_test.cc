// Vector files as people have them.
#include "cli/files/vector_file.h"

#include <fstream>

#include "tests/support.h"

namespace faiss_aps::test {
namespace {

using cli::read_matrix;
using testing::ElementsAre;
using testing::HasSubstr;

template <class T>
std::string bytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), sizeof(T) * values.size()};
}

std::string words(const std::vector<int32_t>& values) { return bytes(values); }

std::string npy(const std::string& type, const std::string& shape, bool fortran = false,
                char version = 1) {
  const std::string text = "{'descr': '" + type +
                           "', 'fortran_order': " + (fortran ? "True" : "False") +
                           ", 'shape': " + shape + ", }   \n";
  return "\x93NUMPY" + std::string{version, 0} +
         words({static_cast<int32_t>(text.size())}).substr(0, version == 1 ? 2 : 4) + text;
}

class VectorFile : public testing::Test {
 protected:
  void expect_table(const std::string& name, const std::string& content) {
    const Vectors read = read_matrix<float>(folder_.write(name, content));
    EXPECT_EQ(read.columns, 3) << name;
    EXPECT_THAT(read.values, ElementsAre(1, 2, 3, 4, 5, 6)) << name;
  }

  std::string error(const std::string& name, const std::string& content) {
    return error_of([&] { read_matrix<float>(folder_.write(name, content)); });
  }

  TempFolder folder_;
  const std::string floats_ = bytes<float>({1, 2, 3, 4, 5, 6});
  const std::string fvecs_ = words({3}) + floats_.substr(0, 12) + words({3}) + floats_.substr(12);
  const std::string fbin_ = words({2, 3}) + floats_;
};

TEST_F(VectorFile, ReadsTheVecsAndBinFamilies) {
  expect_table("a.fvecs", fvecs_);
  expect_table("A.FVECS", fvecs_);
  expect_table("a.bvecs", words({3}) + "\1\2\3" + words({3}) + "\4\5\6");
  expect_table("a.ivecs", words({3, 1, 2, 3, 3, 4, 5, 6}));
  expect_table("a.fbin", fbin_);
  expect_table("a.u8bin", words({2, 3}) + "\1\2\3\4\5\6");
  expect_table("truth.ibin", words({2, 3, 1, 2, 3, 4, 5, 6}) + floats_);
  EXPECT_THAT(read_matrix<float>(folder_.write("a.i8bin", words({1, 2}) + "\xff\x7f")).values,
              ElementsAre(-1, 127));
}

TEST_F(VectorFile, ReadsNumpyInEveryForm) {
  for (const char version : {'\1', '\2', '\3'})
    expect_table("a.npy", npy("<f4", "(2, 3)", false, version) + floats_);
  expect_table("f8.npy", npy("<f8", "(2, 3)") + bytes<double>({1, 2, 3, 4, 5, 6}));
  expect_table("f2.npy", npy("<f2", "(2, 3)") +
                             bytes<uint16_t>({0x3c00, 0x4000, 0x4200, 0x4400, 0x4500, 0x4600}));
  expect_table("i8.npy", npy("<i8", "(2L, 3L)") + bytes<int64_t>({1, 2, 3, 4, 5, 6}));
  expect_table("u1.npy", npy("|u1", "(2, 3)") + "\1\2\3\4\5\6");
  expect_table("big.npy",
               npy(">i2", "(2, 3)") + bytes<uint16_t>({0x100, 0x200, 0x300, 0x400, 0x500, 0x600}));
  expect_table("fortran.npy", npy("<f4", "(2, 3)", true) + bytes<float>({1, 4, 2, 5, 3, 6}));
  EXPECT_THAT(read_matrix<float>(folder_ / "fortran.npy", 1).values, ElementsAre(1, 2, 3));
  EXPECT_EQ(read_matrix<float>(folder_.write("one.npy", npy("<f4", "(6,)") + floats_)).rows, 1);
}

TEST_F(VectorFile, NamesTheCauseOfARefusal) {
  EXPECT_THAT(error("cut.fvecs", fvecs_.substr(0, 30)), HasSubstr("--rows 1"));
  EXPECT_THAT(error("mixed.fvecs", fvecs_ + words({4}) + floats_.substr(0, 16)),
              HasSubstr("from 3 to 4 at row 2"));
  EXPECT_THAT(error("really.fvecs", fbin_), HasSubstr(".fbin"));
  EXPECT_THAT(error("really.fbin", fvecs_), HasSubstr(".fvecs"));
  EXPECT_THAT(error("packed.fvecs", "\x1f\x8b\x08\x08 and so on"), HasSubstr("gunzip"));
  EXPECT_THAT(error("a.fvecs.gz", "\x1f\x8b\x08\x08 and so on"), HasSubstr("gunzip"));
  EXPECT_THAT(error("cropped.fbin", words({1'000'000'000, 3}) + floats_),
              HasSubstr("first 2 rows"));
  EXPECT_EQ(read_matrix<float>(folder_ / "cropped.fbin", 2).rows, 2);
  EXPECT_THAT(error("wide.u8bin", fbin_), HasSubstr("extension"));
  EXPECT_THAT(error("objects.npy", npy("|O", "(2,)") + floats_), HasSubstr("objects"));
  EXPECT_THAT(error("cube.npy", npy("<f4", "(1, 2, 3)") + floats_), HasSubstr("(1, 2, 3)"));
  EXPECT_THAT(error("nan.npy", npy("<f4", "(2, 1)") + bytes<float>({1, NAN})), HasSubstr("row 1"));
  EXPECT_THAT(error("empty.npy", ""), HasSubstr("empty"));
  EXPECT_THAT(error("a.csv", "1,2,3"), HasSubstr(".npy"));
  EXPECT_THAT(error_of([&] { read_matrix<float>(folder_ / "absent.npy"); }),
              HasSubstr("No such file"));
}

TEST_F(VectorFile, RefusesBytesAfterTheLastRow) {
  const std::string array = npy("<f4", "(2, 3)") + floats_;
  EXPECT_THAT(error("two.npy", array + array), HasSubstr("second array"));
  EXPECT_THAT(error("appended.npy", array + floats_), HasSubstr("24 bytes follow"));
  EXPECT_THAT(error("fortran.npy", npy("<f4", "(1, 3)", true) + floats_), HasSubstr("12 bytes"));
  EXPECT_THAT(error("a.fbin", fbin_ + "\n"), HasSubstr("25 follow"));
  EXPECT_THAT(error("a.fvecs", fvecs_ + "\n"), HasSubstr("only 2 are whole"));
}

TEST_F(VectorFile, TellsInt64FromIdsWithDistances) {
  for (const int64_t first : {0LL, -1LL, 100'000'000LL, 1'000'000'000'000LL}) {
    const std::string ids = bytes<int64_t>({first, first + 1, first + 2, first + 3});
    for (const std::string& shape : {words({1, 4}), words({2, 2}), words({4, 1})})
      EXPECT_THAT(error("a.ibin", shape + ids), HasSubstr("int64")) << first;
  }
  for (const float distance : {0.F, -0.5F, 1e-12F, 3e30F})
    expect_table("a.ibin", words({2, 3, 1, 2, 3, 4, 5, 6}) + bytes(std::vector(6, distance)));
  const std::string hashes = folder_.write("ids.ibin", words({3, 1}) + floats_);
  EXPECT_THAT(error_of([&] { cli::VectorFile(hashes, cli::Part::ids); }), HasSubstr("int64"));
}

TEST_F(VectorFile, RefusesAnotherTypeOfNumberThanItsExtensionSays) {
  const std::string doubles = words({3}) + bytes<double>({1, 2, 3});
  const std::string eight = words({8}) + "abcdefgh";
  EXPECT_THAT(error("a.fvecs", doubles + doubles), HasSubstr("64-bit"));
  EXPECT_THAT(error("a.fvecs", eight + eight + eight), HasSubstr("hold 8-bit"));
  EXPECT_THAT(error("a.bvecs", fvecs_), HasSubstr("hold 32-bit"));
  EXPECT_THAT(error("a.fvecs", words({3, 1, 0, -3, 3, 4, 5, 6})), HasSubstr("are integers"));
  EXPECT_THAT(error("a.fbin", words({2, 3, 1, 2, 3, 4, 5, 6})), HasSubstr("are integers"));
  EXPECT_THAT(error("a.ivecs", fvecs_), HasSubstr("are floats"));
  EXPECT_THAT(error("a.ibin", fbin_), HasSubstr("are floats"));
  EXPECT_THAT(error("a.fbin", words({1, 3}) + doubles.substr(4)), HasSubstr("extension"));
  EXPECT_THAT(error("a.fbin", words({4, 3}) + floats_), HasSubstr("numbers of 16 bits"));
  const std::string wide = folder_.write("a.ivecs", bytes<int64_t>({3, 7, 8, 9}));
  EXPECT_THAT(error_of([&] { read_matrix<int64_t>(wide, 1); }), HasSubstr("extension"));
  const std::string mask = folder_.write("mask.npy", npy("|b1", "(2,)") + "\1\1");
  EXPECT_THAT(error_of([&] { read_matrix<int64_t>(mask); }), HasSubstr("booleans"));
}

TEST_F(VectorFile, SizesAbove4GBAreCountedRight) {
  const std::string path = folder_.write("huge.fvecs", fvecs_);
  std::filesystem::resize_file(path, uint64_t{5} << 30);  // sparse
  EXPECT_EQ(read_matrix<float>(path, 2).rows, 2);
  const std::string bin = folder_.write("huge.fbin", words({2'000'000'000, 3}));
  std::filesystem::resize_file(bin, 8 + uint64_t{12} * 500'000'000);
  EXPECT_THAT(error_of([&] { read_matrix<float>(bin); }), HasSubstr("first 500000000 rows"));
}

}  // namespace
}  // namespace faiss_aps::test
