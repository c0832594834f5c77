#pragma once

#include "faiss_ext/wrappers.h"

namespace faiss_aps {

/// Replaces a stock leaf by our subclass, which has not yet looked at the lists. Throws, changing
/// nothing, if there is no subclass for it.
Adaptive& replace_leaf(const Leaf& leaf);

}  // namespace faiss_aps
