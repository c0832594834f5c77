// Reads rows from a dataset of an HDF5 file, by default as ann-benchmarks lays those out.
#include <absl/strings/str_join.h>
#include <hdf5.h>

#include <algorithm>
#include <array>
#include <vector>

#include "cli/files/table.h"
#include "cli/reject.h"

namespace faiss_aps::cli {
namespace {

// Passes on what an HDF5 call returned, or throws with the innermost cause of its failure.
template <class Result>
Result checked(Result result) {
  if (result >= 0) return result;
  std::vector<std::string> causes;
  const auto note = [](unsigned /*depth*/, const H5E_error2_t* error, void* out) {
    static_cast<std::vector<std::string>*>(out)->emplace_back(error->desc);
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, note, &causes);
  // A missing compression filter first shows as a failed search for plugins.
  const auto filter = std::ranges::find_if(
      causes, [](const std::string& cause) { return cause.starts_with("required filter"); });
  if (filter != causes.end()) reject("%s: save it again with gzip or with no compression", *filter);
  reject("it is cut, damaged or not HDF5 (%s)", causes.empty() ? "" : causes.front());
}

// Owns an HDF5 identifier.
class Handle {
 public:
  explicit Handle(hid_t id) : id_(checked(id)) {}
  ~Handle() { H5Idec_ref(id_); }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  operator hid_t() const { return id_; }

 private:
  hid_t id_;
};

hid_t open_file(const std::filesystem::path& path) {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // HDF5 would print its call stack.
  return H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT);
}

hid_t open_dataset(hid_t file, const std::string& name) {
  // A compressed chunk is unpacked whole for each read, unless the cache can hold it.
  constexpr size_t kCacheBytes = size_t{64} << 20;
  constexpr size_t kCacheSlots = 10'007;  // prime, as HDF5 asks
  const Handle access(H5Pcreate(H5P_DATASET_ACCESS));
  checked(H5Pset_chunk_cache(access, kCacheSlots, kCacheBytes, H5D_CHUNK_CACHE_W0_DEFAULT));
  if (const hid_t dataset = H5Dopen2(file, name.c_str(), access); dataset >= 0) return dataset;
  std::vector<std::string> names;
  const auto note = [](hid_t /*group*/, const char* link, const H5L_info_t* /*info*/, void* out) {
    static_cast<std::vector<std::string>*>(out)->emplace_back(link);
    return 0;
  };
  checked(H5Literate(file, H5_INDEX_NAME, H5_ITER_INC, nullptr, note, &names));
  reject("it has no dataset \"%s\". It holds: %s. Name one as FILE:DATASET", name,
         absl::StrJoin(names, ", "));
}

std::string text_attribute(hid_t file, const char* name) {
  if (H5Aexists(file, name) <= 0) return "";
  const Handle attribute(H5Aopen(file, name, H5P_DEFAULT));
  const Handle type(H5Aget_type(attribute));
  const Handle space(H5Aget_space(attribute));
  if (H5Tget_class(type) != H5T_STRING || H5Sget_simple_extent_npoints(space) != 1)
    reject("its attribute \"%s\" is not one string", name);
  if (checked(H5Tis_variable_str(type)) > 0) {
    char* text = nullptr;
    checked(H5Aread(attribute, type, static_cast<void*>(&text)));
    const std::unique_ptr<char, decltype(&H5free_memory)> owner(text, H5free_memory);
    return text != nullptr ? text : "";
  }
  std::vector<char> text(H5Tget_size(type) + 1);
  checked(H5Aread(attribute, type, text.data()));
  return text.data();
}

// One dataset of an HDF5 file.
class Hdf5Table final : public Table {
 public:
  Hdf5Table(hid_t file, const std::string& name, Part part) : dataset_(open_dataset(file, name)) {
    const H5T_class_t kind = H5Tget_class(Handle(H5Dget_type(dataset_)));
    if (kind != H5T_FLOAT && kind != H5T_INTEGER)
      reject("its dataset \"%s\" does not hold plain numbers: save it as float32", name);
    const Handle space(H5Dget_space(dataset_));
    const int axes = checked(H5Sget_simple_extent_ndims(space));
    if (axes != (part == Part::ids ? std::clamp(axes, 1, 2) : 2))
      reject("its dataset \"%s\" has %d axes: it must be (rows, dimension)", name, axes);
    std::array<hsize_t, 2> shape{0, 1};
    checked(H5Sget_simple_extent_dims(space, shape.data(), nullptr));
    if (shape[1] == 0 || shape[1] > kMaxColumns)
      reject("its dataset \"%s\" has dimension %d, outside 1 to %d", name, shape[1], kMaxColumns);
    rows = whole_rows = shape[0];
    columns = shape[1];
    integers = kind == H5T_INTEGER;
    metric = text_attribute(file, "distance");
  }

  void read(size_t first, size_t count, float* to) override {
    read_as(H5T_NATIVE_FLOAT, first, count, to);
  }
  void read(size_t first, size_t count, int64_t* to) override {
    // HDF5 would clamp what is too large. This way it turns negative, as no valid id is.
    const bool is_unsigned = H5Tget_sign(Handle(H5Dget_type(dataset_))) == H5T_SGN_NONE;
    read_as(is_unsigned ? H5T_NATIVE_UINT64 : H5T_NATIVE_INT64, first, count, to);
  }

 private:
  void read_as(hid_t type, size_t first, size_t count, void* to) const {
    const std::array<hsize_t, 2> start{first, 0};
    const std::array<hsize_t, 2> shape{count, columns};
    const Handle from(H5Dget_space(dataset_));
    checked(
        H5Sselect_hyperslab(from, H5S_SELECT_SET, start.data(), nullptr, shape.data(), nullptr));
    const Handle memory(H5Screate_simple(2, shape.data(), nullptr));
    checked(H5Dread(dataset_, type, memory, from, H5P_DEFAULT, to));
  }

  Handle dataset_;  // It keeps its file open.
};

}  // namespace

std::unique_ptr<Table> open_hdf5_table(const std::filesystem::path& path, std::string dataset,
                                       Part part) {
  constexpr std::array kUsualNames{"train", "test", "neighbors", "distances", "ids"};  // by Part
  const Handle file(open_file(path));
  const char* usual = kUsualNames.at(static_cast<size_t>(part));
  // The distances belong to the usual neighbours, and not to another dataset.
  if (part == Part::distances && (!dataset.empty() || H5Lexists(file, usual, H5P_DEFAULT) <= 0))
    return nullptr;
  if (dataset.empty()) dataset = usual;
  return std::make_unique<Hdf5Table>(file, dataset, part);
}

}  // namespace faiss_aps::cli
