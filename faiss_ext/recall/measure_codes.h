// Measures what lossy codes lose, by searching for the standing queries.
#pragma once

#include <cstdint>

#include "faiss_ext/recall/code_loss.h"
#include "faiss_ext/recall/standing_queries.h"

namespace faiss_aps {

enum class Aims : uint8_t {
  all,
  ceiling,  ///< only a scan of all lists, which is quicker
};

/// `standing` must be caught up. The table is empty if they cannot speak for the index. Safe
/// during searches.
probe::CodeLoss measure_code_loss(const StandingQueries& standing, const CodedIndex& index,
                                  Aims aims);

}  // namespace faiss_aps
