// Chooses the layer of an index to search, and the vectors to judge it against.
#include "cli/evaluation/index_under_test.h"

#include <absl/container/flat_hash_map.h>
#include <faiss/IndexFlat.h>
#include <faiss/IndexIVFFlat.h>
#include <faiss/utils/distances.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <utility>

#include "cli/commands/setup.h"
#include "cli/files/index_file.h"
#include "cli/reject.h"

namespace faiss_aps::cli {
namespace {

faiss::Index& layer_to_search(const IndexDescription& whole, const InspectOptions& options) {
  if (!options.base.file.empty()) return *whole.outer;
  return whole.refine != nullptr ? *whole.refine : *whole.leaf;
}

bool stores_in_full(const IndexDescription& parts) {
  if (dynamic_cast<const faiss::IndexIVFFlat*>(parts.ivf) != nullptr) return true;
  return parts.adaptive != nullptr && parts.adaptive->statistics().bytes.originals >=
                                          sizeof(float) * parts.ivf->d * parts.ivf->ntotal;
}

// A wrong file would otherwise look like codes that lose everything.
void check_match(const IndexUnderTest& tested, const std::string& name) {
  constexpr size_t kSample = 200;
  constexpr double kRounding = 1e-6;  // squared, relative to the vectors' length
  const std::unique_ptr<Reference> stored = stored_vectors(tested.parts, tested.label_map);
  if (!stored) return;
  const std::vector<idx_t> labels = tested.label_map.sample(kSample);
  const Vectors given = tested.parts.transformed(tested.reference->fetch(labels));
  const Vectors held = stored->fetch(labels);
  const size_t d = held.columns;
  size_t alike = 0;
  for (size_t row = 0; row < held.rows; ++row) {
    // A lossy code is still nearer to its own vector than to most others.
    const double limit =
        stores_in_full(tested.parts)
            ? kRounding * faiss::fvec_norm_L2sqr(held[row], d)
            : faiss::fvec_L2sqr(held[row], given[(row + held.rows / 2) % held.rows], d);
    if (faiss::fvec_L2sqr(held[row], given[row], d) <= limit) ++alike;
  }
  // Chance gives a half for lossy codes.
  if (3 * alike >= 2 * held.rows) return;
  reject(
      "\"%s\" is not what the index holds: only %d of %d sampled rows match their ids. Check its "
      "order and --ids%s",
      name, alike, held.rows,
      tested.normalised ? ", and that the index was given vectors of unit length"
                        : ", or pass --normalise if the index was given vectors of unit length");
}

// Under inner product a centroid is only a direction, so directions are compared.
void make_residual(float* x, std::vector<float>& centroid, bool by_direction) {
  const size_t d = centroid.size();
  float along = 1;
  if (by_direction) {
    faiss::fvec_renorm_L2(d, 1, x);
    faiss::fvec_renorm_L2(d, 1, centroid.data());
    along = faiss::fvec_inner_product(x, centroid.data(), d);
  }
  for (size_t j = 0; j < d; ++j) x[j] -= along * centroid[j];
}

}  // namespace

IndexUnderTest::IndexUnderTest(const IndexDescription& whole, const InspectOptions& options)
    : parts(layer_to_search(whole, options)), label_map(parts) {
  const bool in_full = stores_in_full(parts);
  const bool above_is_exact = whole.keeps_neighbours(parts.transforms.size());
  normalised = options.normalise || parts.normalises();
  if (!options.base.file.empty()) {
    VectorFile file(options.base.file, Part::base, options.base.max_rows);
    check_dimension(file, *whole.outer);
    normalised = normalised || file.metric() == "cosine";
    std::vector<idx_t> ids = read_ids(options.ids, options.base, file);
    reference = file_vectors(std::move(file), std::move(ids), normalised, label_map);
    has_originals = true;
    check_match(*this, options.base.file);
  } else if (parts.refine != nullptr) {
    reference = refining_vectors(*parts.refine);
    normalised = options.normalise;
    has_originals = above_is_exact &&
                    dynamic_cast<const faiss::IndexFlat*>(parts.refine->refine_index) != nullptr;
  } else {
    reference = stored_vectors(parts, label_map);
    has_originals = above_is_exact && in_full;
  }
  lossless = in_full && parts.keeps_neighbours() && parts.refine == nullptr &&
             parts.quantizer == parts.ivf->quantizer;
}

// With r = x - centroid, two vectors of one list have E[r1 . r2] = |mean - centroid|^2.
std::optional<double> IndexUnderTest::centroid_offset() const {
  // Maintenance routes by centres of its own. Decoding short codes shifts whole lists.
  constexpr size_t kMinBits = 4;  // for each dimension
  const bool from_short_codes = parts.outer == parts.leaf && !has_originals &&
                                CHAR_BIT * parts.ivf->code_size < kMinBits * parts.ivf->d;
  if (parts.maintained != nullptr || from_short_codes) return std::nullopt;
  constexpr double kPairs = 2000;  // for a standard error below 0.01
  const auto lists = static_cast<double>(parts.ivf->nlist);
  std::vector<idx_t> labels =
      label_map.sample(static_cast<size_t>(kPairs + std::sqrt(2 * kPairs * lists)));
  labels.erase(std::ranges::unique(labels).begin(), labels.end());
  Vectors rows = parts.transformed(reference->fetch(labels));
  std::vector<float> centroid(rows.columns);
  absl::flat_hash_map<uint32_t, size_t> last_of_list;
  double shared = 0;
  double all = 0;
  for (size_t row = 0; row < rows.rows; ++row) {
    const uint32_t list = label_map.find(labels[row]).front().list;
    parts.quantizer->reconstruct(list, centroid.data());
    make_residual(rows[row], centroid, parts.ivf->metric_type == faiss::METRIC_INNER_PRODUCT);
    const size_t last = std::exchange(last_of_list.try_emplace(list, row).first->second, row);
    if (last == row) continue;
    shared += faiss::fvec_inner_product(rows[row], rows[last], rows.columns);
    all += faiss::fvec_norm_L2sqr(rows[row], rows.columns);
  }
  return all > 0 ? std::optional(std::max(0.0, shared / all)) : std::nullopt;
}

}  // namespace faiss_aps::cli
