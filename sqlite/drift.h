// Whether the rows have moved away from those that the codes were trained on.
#pragma once

#include <cstdint>

#include "sqlite/call.h"
#include "sqlite/options.h"
#include "sqlite/store.h"

namespace faiss_aps::sqlite {

/// Estimates how many of the rows written after `trained_seq` have codes that are far worse than
/// those of the other rows. The index must be current.
double count_misfits(const FaissApsIndex* index, Store& store, const Options& options,
                     int64_t trained_seq);

}  // namespace faiss_aps::sqlite
