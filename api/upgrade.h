#pragma once

#include <memory>

#include "api/wrappers.h"

namespace faiss_aps {

/// Replaces a stock leaf by our subclass, which has not yet looked at the lists. Throws, changing
/// nothing, if there is no subclass for it.
Adaptive& replace_leaf(const Leaf& leaf);

/// Whether replace_leaf() has a subclass for this index.
bool has_subclass(const faiss::Index& index);

/// Whether it has one leaf, which is stock, and which upgrade() would give a recall target.
bool can_upgrade(const faiss::Index& index);

/// Puts an IVF leaf in an IndexMaintained that owns it, and has not yet looked at the lists.
IndexMaintained& wrap_leaf(const Leaf& leaf);

/// Replaces the id maps and refinements around a leaf of ours by subclasses that pass it every
/// setting and lend it their vectors. Returns false if the index does not own such a leaf.
bool adapt_wrappers(faiss::Index*& index);
void adapt_wrappers(std::unique_ptr<faiss::Index>& index);

/// Gives any IVF index a target. Flat and PQ ones have subclasses. The others get theirs from an
/// IndexMaintained, which `maintained` asks for in any case.
void upgrade_any(std::unique_ptr<faiss::Index>& index, bool maintained);

/// Calls `edit` on the one leaf of an index that may be that leaf itself, and so be replaced.
void edit_leaf(std::unique_ptr<faiss::Index>& index, absl::FunctionRef<void(const Leaf&)> edit);

}  // namespace faiss_aps
