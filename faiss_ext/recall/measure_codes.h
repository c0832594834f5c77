// Measures what lossy codes lose, by searching for the standing queries.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "faiss_ext/recall/code_loss.h"
#include "faiss_ext/recall/standing_queries.h"

namespace faiss_aps {

enum class Aims : uint8_t {
  all,
  ceiling,  ///< only a scan of all lists, which is quicker
};

/// The scores of standing queries, which can be gathered in parts with writes between them.
class CodeScores {
 public:
  /// Scores one of so many parts of the queries. `standing` must be flushed. Safe during searches.
  void add(const StandingQueries& standing, const CodedIndex& index, Aims aims, size_t part = 0,
           size_t parts = 1);

  /// Its table is empty if too few queries could speak for the index.
  probe::CodeLoss loss() const;

  struct Score {
    std::vector<std::array<size_t, probe::CodeLoss::kAims.size()>> hits;  ///< for each k it serves
    double imputed = 0;                                                   ///< see CodeLoss
    double weight = 0;
  };

 private:
  std::vector<Score> scores_;
};

}  // namespace faiss_aps
