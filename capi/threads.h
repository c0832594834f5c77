// Keeps each call within its thread limit, also in the FAISS wrappers round our indexes.
#pragma once

#include <absl/functional/function_ref.h>
#include <faiss/Index.h>

#include "api/support.h"
#include "faiss_aps/faiss_aps_c.h"

namespace faiss_aps::capi {

/// The index's own limit. A stock index has none, and gets the default.
int max_threads(const faiss::Index& index, bool for_one_query = false);

/// Makes an index under the default limit, which the index then keeps.
FaissApsIndex* make_index(absl::FunctionRef<faiss::Index*()> make);

}  // namespace faiss_aps::capi
