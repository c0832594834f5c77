#pragma once

#include <absl/functional/function_ref.h>

#include "faiss_aps/adaptive.h"
#include "faiss_aps/faiss_aps_c.h"

namespace faiss_aps::capi {

/// Calls `change` on each index inside the wrappers, under its lock. Throws if one is stock.
void change_settings(FaissApsIndex* index, absl::FunctionRef<void(Adaptive&)> change);

}  // namespace faiss_aps::capi
