#include "sqlite/drift.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "sqlite/vectors.h"

namespace faiss_aps::sqlite {
namespace {

constexpr int kSample = 512;  // finds 8 of one row in 64

// A misfit has over twice the squared error that 19 in 20 of the trained rows stay within. New rows
// from the same source are a little worse than trained ones, but seldom that much.
constexpr double kUsualShare = 0.95;
constexpr double kMisfitFactor = 2;

// For a sample of `ids`, the squared distances between their vectors and their codes.
std::vector<double> code_errors(const FaissApsIndex* index, Store& store, const Options& options,
                                const std::vector<int64_t>& ids) {
  std::vector<int64_t> sample;
  std::ranges::sample(ids, std::back_inserter(sample), kSample, std::minstd_rand(ids.size()));
  std::vector<float> vector(options.dim);
  std::vector<float> decoded(options.dim);
  std::vector<double> errors;
  Call call;
  for (const int64_t id : sample) {
    store.get(id, vector);
    fit_to_index(vector, options);
    call(faiss_aps_reconstruct, index, id, decoded.data());
    errors.push_back(std::transform_reduce(vector.begin(), vector.end(), decoded.begin(), 0.0,
                                           std::plus(),
                                           [](double a, double b) { return std::pow(a - b, 2); }));
  }
  return errors;
}

}  // namespace

double count_misfits(const FaissApsIndex* index, Store& store, const Options& options,
                     int64_t trained_seq) {
  absl::flat_hash_set<int64_t> logged;
  for (const Change& change : store.changes_after(trained_seq)) logged.insert(change.id);
  std::vector<int64_t> trained;
  std::vector<int64_t> written;
  const Statement scan = store.scan(false, false);
  using Limits = std::numeric_limits<int64_t>;
  for (Run row(scan, Limits::min(), Limits::max()); row.step();)
    (logged.contains(row.integer(0)) ? written : trained).push_back(row.integer(0));
  if (trained.empty() || written.empty()) return static_cast<double>(written.size());

  std::vector<double> usual = code_errors(index, store, options, trained);
  std::ranges::sort(usual);
  const double bound =
      kMisfitFactor * usual[static_cast<size_t>(kUsualShare * static_cast<double>(usual.size()))];
  const std::vector<double> errors = code_errors(index, store, options, written);
  const auto misfits = std::ranges::count_if(errors, [&](double error) { return error > bound; });
  return static_cast<double>(misfits * std::ssize(written)) / static_cast<double>(errors.size());
}

}  // namespace faiss_aps::sqlite
