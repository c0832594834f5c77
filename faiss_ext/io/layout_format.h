// A layout is a saved index without its vectors, which a host keeps. docs/c-api.md specifies it.
#pragma once

#include <absl/functional/function_ref.h>
#include <faiss/impl/io.h>

#include "faiss_ext/io/saved_state.h"

namespace faiss_aps {

void write_layout_file(faiss::IOWriter& out, const faiss::IndexIVF& ivf, const SavedState& state);

/// Gives the host's next row, or returns false at the end.
using NextRow = absl::FunctionRef<bool(idx_t& id, float* vector)>;

/// Returns a stock index with the host's rows in its lists, and fills `state`.
std::unique_ptr<faiss::Index> read_layout_file(faiss::IOReader& in, int d, NextRow next_row,
                                               SavedState& state);

}  // namespace faiss_aps
