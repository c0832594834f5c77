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
  /// Scores the next queries, as many as `steps` pays for, and takes their cost from it.
  /// Safe during searches.
  void add(const StandingQueries& standing, const CodedIndex& index, Aims aims, double& steps);

  bool done() const { return next_turn_ == kTurns; }

  /// Its table is empty if too few queries could speak for the index.
  probe::CodeLoss loss() const;

  struct Score {
    std::vector<std::array<size_t, probe::CodeLoss::kAims.size()>> hits;  ///< for each k it serves
    double imputed = 0;                                                   ///< see CodeLoss
    double weight = 0;
  };

 private:
  static constexpr uint64_t kTurns = uint64_t{1} << 32;

  uint64_t next_turn_ = 0;      // Each query has a turn, which lasts while it lives.
  uint64_t first_changes_ = 0;  // StandingQueries::changes() at the first scores, and at the last
  uint64_t last_changes_ = 0;
  std::vector<Score> scores_;
};

}  // namespace faiss_aps
