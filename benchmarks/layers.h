// The same operations on a maintained index, from C++, from C and from SQL.
#pragma once

#include <faiss/Index.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

namespace faiss_aps::benchmarks {

inline constexpr int kK = 10;

class Layer {
 public:
  using Ids = std::span<const int64_t>;

  virtual ~Layer() = default;

  /// Makes the next searches do their work, in a layer that keeps its answers.
  virtual void forget_answers() {}

  virtual void search(const float* query) = 0;
  /// Each makes its filter anew. `ids` must be the same in all calls.
  virtual void search_among(const float* query, Ids ids) = 0;
  virtual void search_below(const float* query, int64_t end) = 0;
  virtual void range_search(const float* query, float squared_radius) = 0;

  virtual void add(const float* x, Ids ids) = 0;
  virtual void upsert(const float* x, Ids ids) = 0;
  virtual void remove(Ids ids) = 0;

  /// A database saves and loads in its own way, and does nothing here.
  virtual void save(const std::filesystem::path& path) = 0;
  virtual void load(const std::filesystem::path& path) = 0;
};

std::unique_ptr<Layer> cxx_layer(faiss::Index& index);
std::unique_ptr<Layer> c_layer(faiss::Index& index);

/// An empty table in a new file, with synchronous off: our work is timed, and not the disk's.
std::unique_ptr<Layer> sql_layer(const std::filesystem::path& path, int d, const char* journal);

}  // namespace faiss_aps::benchmarks
