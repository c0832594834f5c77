// The vectors that `inspect` measures recall against: the best that it can get.
#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <span>

#include "cli/evaluation/label_map.h"
#include "cli/files/vector_file.h"
#include "cli/index_description.h"

namespace faiss_aps::cli {

/// A source of one vector for each label of an index. The index and its label map must outlive it.
class Reference {
 public:
  using Visit = absl::FunctionRef<void(const Vectors& block, std::span<const idx_t> labels)>;

  virtual ~Reference() = default;

  /// Goes through all of them, a block at a time.
  virtual void scan(Visit visit) const = 0;
  virtual Vectors fetch(std::span<const idx_t> labels) const = 0;
};

/// What the lists hold, decoded, and so past all transforms. Null if FAISS cannot decode them.
std::unique_ptr<Reference> stored_vectors(const IndexDescription& parts, const LabelMap& label_map);

/// What a refinement keeps.
std::unique_ptr<Reference> refining_vectors(const faiss::IndexRefine& refine);

/// The rows of a file that are in the index. With no `ids`, a row's label is its number.
std::unique_ptr<Reference> file_vectors(VectorFile file, std::vector<idx_t> ids, bool normalise,
                                        const LabelMap& label_map);

}  // namespace faiss_aps::cli
