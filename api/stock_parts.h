// The indexes inside a stock index, and what FAISS leaves undone when it loads or clones them.
#pragma once

#include <absl/functional/function_ref.h>
#include <faiss/Index.h>
#include <faiss/impl/io.h>

namespace faiss_aps {

/// Visits wrapped indexes, quantizers and storage in the order that FAISS saves them, then `index`.
void for_each_part(const faiss::Index& index, absl::FunctionRef<void(faiss::Index&)> visit);

/// Points a fast-scan index at its own codebooks. FAISS 1.10 leaves the pointer null on loading,
/// and at the original on cloning, and follows it when decoding.
void link_fine_quantizer(faiss::Index& part);

/// Makes what FAISS has read safe to use, or throws. `detach` brings on-disk lists into memory.
void finish_loading(faiss::Index& index, const faiss::IOReader& source, bool detach);

}  // namespace faiss_aps
