// Which stock IVF indexes can be maintained, and how each gets an core.
#pragma once

#include <faiss/IndexIVF.h>

#include "faiss_aps/adaptive.h"

namespace faiss_aps::maintenance {

/// Throws, with the reason, if the index's lists cannot be split and merged.
void check_maintainable(const faiss::IndexIVF& ivf);

/// A recall target for an index that is not of our classes.
class Attachment : public Adaptive {
 public:
  explicit Attachment(faiss::IndexIVF& ivf);
};

}  // namespace faiss_aps::maintenance
