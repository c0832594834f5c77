#pragma once

#include <absl/functional/function_ref.h>
#include <faiss/Index.h>
#include <faiss/impl/IDSelector.h>

namespace faiss_aps::capi {

/// Runs `work`, which uses `selector`, and throws if the host's callback failed meanwhile.
void with_filter(const faiss::IDSelector* selector, absl::FunctionRef<void()> work);

/// Returns how many were removed. If a callback fails, none is.
size_t remove_filtered(faiss::Index& index, const faiss::IDSelector& selector);

}  // namespace faiss_aps::capi
