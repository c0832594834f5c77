// Which IVF indexes can be maintained, and how a stock one gets a Core.
#pragma once

#include <faiss/IndexIVF.h>

#include "faiss_aps/adaptive.h"

namespace faiss_aps::maintenance {

/// A recall target for an index that is not of our classes.
class Attachment : public Adaptive {
 public:
  explicit Attachment(faiss::IndexIVF& ivf);
};

/// The index's own core, or that of a new attachment. Throws, with the reason, if its lists cannot
/// be split and merged.
Core& core_to_maintain(faiss::IndexIVF& ivf, std::optional<Attachment>& attachment);

}  // namespace faiss_aps::maintenance
