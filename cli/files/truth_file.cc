// Reads a ground-truth file, and scores results against it.
#include "cli/files/truth_file.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <optional>
#include <span>

#include "cli/evaluation/label_map.h"
#include "cli/files/vector_file.h"
#include "cli/reject.h"

namespace faiss_aps::cli {
namespace {

// An id among the first k neighbours of some query that the index does not hold.
std::optional<idx_t> find_stranger(const Labels& neighbours, size_t k,
                                   const IndexDescription& index) {
  absl::flat_hash_set<idx_t> missing;
  for (size_t row = 0; row < neighbours.rows; ++row)
    missing.insert(neighbours[row], neighbours[row] + k);
  if (index.ivf == nullptr) {
    for (idx_t id = 0; id < index.leaf->ntotal; ++id) missing.erase(index.label(id));
  } else if (index.ivf->ntotal == index.leaf->ntotal) {
    const LabelMap label_map(index);
    absl::erase_if(missing, [&](idx_t label) { return !label_map.find(label).empty(); });
  } else {
    return std::nullopt;  // A young maintained index has its vectors in no list yet.
  }
  return missing.empty() ? std::nullopt : std::optional(std::ranges::max(missing));
}

}  // namespace

TruthFile::TruthFile(const std::string& name, size_t queries, size_t k,
                     const IndexDescription& index) {
  const VectorFile file(name, Part::neighbours, queries);
  neighbours_ = file.read<idx_t>();
  if (file.rows() < queries) {
    reject("the truth \"%s\" has %d rows, for %d queries: pass --max-queries %d", name, file.rows(),
           queries, file.rows());
  }
  if (file.columns() < k) {
    reject("the truth \"%s\" has %d columns, fewer than k = %d: pass -k %d", name, file.columns(),
           k, file.columns());
  }
  if (const std::optional<idx_t> id = find_stranger(neighbours_, k, index)) {
    reject(
        "the truth \"%s\" has the id %d, which is not among the index's %d vectors: it was made "
        "for another or a larger base. `inspect --base` finds its own truth",
        name, *id, index.outer->ntotal);
  }
  const VectorFile distances(name, Part::distances, queries);
  if (distances.rows() == queries && distances.columns() == file.columns())
    distances_ = distances.read<float>();
}

std::vector<double> TruthFile::recalls(const Labels& found) const {
  const size_t k = found.columns;
  std::vector<double> shares(found.rows);
  for (size_t query = 0; query < found.rows; ++query) {
    size_t tied = k;
    while (tied < distances_.columns && distances_[query][tied] == distances_[query][k - 1]) ++tied;
    const absl::flat_hash_set<idx_t> right(neighbours_[query], neighbours_[query] + tied);
    const auto hits = std::ranges::count_if(std::span(found[query], k),
                                            [&](idx_t label) { return right.contains(label); });
    shares[query] = static_cast<double>(hits) / static_cast<double>(k);
  }
  return shares;
}

}  // namespace faiss_aps::cli
