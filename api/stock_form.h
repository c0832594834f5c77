// An index as plain FAISS can save or clone it, such that the copy shares nothing with it.
#pragma once

#include <faiss/Index.h>
#include <faiss/impl/io.h>

#include <memory>

namespace faiss_aps {

/// A deep copy made of stock classes only, with its lists in memory.
std::unique_ptr<faiss::Index> clone_as_stock(const faiss::Index& index);

/// faiss::write_index, but without the IndexMaintained, and with on-disk lists written out in full.
/// The field that `changed` points to is written with the value beside it.
void write_as_stock(const faiss::Index& index, faiss::IOWriter& writer,
                    std::pair<const size_t*, size_t> changed = {});

}  // namespace faiss_aps
