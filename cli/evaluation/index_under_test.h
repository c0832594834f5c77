// An IVF index under inspection, with the vectors that it is judged against.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/commands/options.h"
#include "cli/evaluation/label_map.h"
#include "cli/evaluation/reference.h"
#include "cli/index_description.h"

namespace faiss_aps::cli {

/// An index with its reference vectors. It is searched from the layer whose input the reference
/// holds: the whole of it for originals from a file, or else its refinement, or else its IVF index.
struct IndexUnderTest {
  /// `whole` must hold an IVF index with vectors in its lists. Refuses a base that is not theirs.
  IndexUnderTest(const IndexDescription& whole, const InspectOptions& options);
  IndexUnderTest(const IndexUnderTest&) = delete;
  IndexUnderTest& operator=(const IndexUnderTest&) = delete;

  IndexDescription parts;  ///< from that layer inwards
  LabelMap label_map;
  std::unique_ptr<Reference> reference;  ///< null if there is none
  bool has_originals = false;            ///< whether the reference ranks as the user's vectors do
  bool normalised = false;               ///< whether rows from files are made of unit length
  bool lossless = false;                 ///< whether reading all lists must give the exact answer

  /// The share of the vectors' squared distance to their centroids that moving each centroid to
  /// the mean of its list would remove. k-means on m vectors for each list leaves up to 1 / m.
  std::optional<double> centroid_offset() const;
};

}  // namespace faiss_aps::cli
