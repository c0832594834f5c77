// Data, indexes and checks that the tests share.
#pragma once

#include <faiss_aps/faiss_aps.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cli/evaluation/mixture.h"
#include "cli/evaluation/truth.h"

namespace faiss_aps::test {

using cli::Labels;
using cli::Mixture;
using cli::Truth;
using cli::Vectors;
using IndexPtr = std::unique_ptr<faiss::Index>;

struct Data {
  Vectors base;
  Vectors queries;
  faiss::MetricType metric = faiss::METRIC_L2;

  Truth truth(size_t k) const { return {base, queries, metric, k}; }
};

/// Base and queries from the same mixture.
Data mixture(size_t n = 30'000, size_t d = 32, size_t queries = 1000);

IndexPtr build(const Data& data, const std::string& description = "IVF128,APS");
Adaptive& adaptive(const IndexPtr& index);

struct Answer {
  Labels labels;
  Vectors distances;
  std::vector<QueryStats> stats;  ///< if the parameters were ours

  double mean_vectors_read() const;
  bool operator==(const Answer& other) const {
    return labels.values == other.labels.values && distances.values == other.distances.values;
  }
};

Answer search(const faiss::Index& index, const Vectors& queries, size_t k,
              const faiss::SearchParameters* params = nullptr);
Answer search(const faiss::Index& index, const Vectors& queries, size_t k,
              SearchParametersAPS params);

SearchParametersAPS at(float target, faiss::IDSelector* selector = nullptr);

/// Serves 1,000 of the queries, after which the index has confirmed their kind.
void warm(const faiss::Index& index, const Vectors& queries, size_t k,
          const SearchParametersAPS& params = {});

/// The recall of each query, on an index that was warmed with them.
std::vector<double> warm_recalls(const faiss::Index& index, const Vectors& queries,
                                 const Truth& truth, size_t k = 10,
                                 const SearchParametersAPS& params = {});

/// The documented promise: a mean recall of the target less 0.01, or less 0.005 from 0.99. Nothing
/// is allowed for the sample, so give it enough queries.
testing::AssertionResult reaches(const std::vector<double>& recalls, double target);

/// The same, and not more than 0.03 above the target.
testing::AssertionResult keeps_promise(const std::vector<double>& recalls, double target);

/// Recall against the rows of the base that the selector lets through. Fails the test on a leak.
std::vector<double> filtered_recalls(const Data& data, const faiss::IDSelector& selector,
                                     const Labels& found);

/// The message of what `action` throws; fails the test if it throws nothing.
std::string error_of(const std::function<void()>& action);

std::vector<idx_t> ids_from(idx_t first, size_t count, idx_t step = 1);
void normalise(Vectors& rows);
std::vector<uint8_t> saved(const faiss::Index& index);
IndexPtr loaded(std::vector<uint8_t> bytes);

/// A new folder, removed at the end of the scope.
class TempFolder {
 public:
  TempFolder();
  ~TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ / name; }

  /// Returns the file's path.
  std::string write(const std::string& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

}  // namespace faiss_aps::test
