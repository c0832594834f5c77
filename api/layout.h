// Saving and loading an index without its vectors, for hosts that keep those themselves.
#pragma once

#include <absl/functional/function_ref.h>
#include <faiss/Index.h>
#include <faiss/impl/io.h>

namespace faiss_aps {

bool has_layout(const faiss::Index* index);
void write_layout(const faiss::Index& index, faiss::IOWriter& writer);
/// `next_row` gives the host's next id and vector, or returns false at the end.
faiss::Index* read_layout(faiss::IOReader& reader, int d,
                          absl::FunctionRef<bool(faiss::idx_t&, float*)> next_row);

}  // namespace faiss_aps
