#pragma once

#include <span>

#include "faiss_aps/adaptive.h"
#include "faiss_aps/faiss_aps_c.h"

namespace faiss_aps::capi {

/// What faiss_aps_parameters_new() makes.
struct Parameters final : SearchParametersAPS {
  std::span<FaissApsQueryStats> hosts_stats;
};

}  // namespace faiss_aps::capi
