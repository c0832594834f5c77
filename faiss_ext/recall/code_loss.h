// With lossy codes, a search can aim only at the codes' own best answers. This is what each such
// aim was measured to give against the true answers.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "faiss_ext/probe/outcomes.h"

namespace faiss_aps::probe {

struct CodeLoss {
  /// The last stands for a scan of all lists.
  static constexpr std::array<float, 6> kAims{0.3F, 0.55F, 0.75F, 0.9F, 0.97F, 1};
  static constexpr std::array<size_t, 5> kTableKs{1, 3, 10, 30, 100};

  struct Row {
    size_t k = 0;
    /// For each aim, how many queries found 0, 1, ... k true answers. Weighted queries are
    /// counted as the equal ones that would measure as well.
    std::array<std::vector<uint32_t>, kAims.size()> by_hits;
  };

  std::vector<Row> by_k;  ///< empty if nothing is lost, or nothing is known
  float imputed = 0;      ///< the share of the true answers whose distances were estimates
  size_t changes = 0;     ///< vectors added or removed while it was measured

  /// The mean recall of a scan of all lists. The error is that of sampling and of imputing.
  SampleMean ceiling(size_t k) const;

  /// The share of queries that such a scan takes to the target.
  double share_reaching(size_t k, float target) const;

  /// The aim that meets the goal. Beyond reach, the highest one that still helps.
  float aim_for(size_t k, Goal goal) const;

  /// The mean recall that an aim gives.
  float recall_at(size_t k, float aim) const;
};

}  // namespace faiss_aps::probe
