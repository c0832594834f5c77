// One index's geometry and source of dimension, with the caps' shares in a table.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "faiss_aps/geometry.h"
#include "faiss_ext/probe/results.h"

namespace faiss_aps::probe {

class Caps {
 public:
  static constexpr size_t kSteps = 64;  ///< of the offset, from -1 to 1
  static constexpr float kMinLogShare = -16;

  /// The logarithm of a cap's share at one dimension, by offset.
  struct Row {
    std::array<float, kSteps + 2> values;

    float operator()(float t) const {
      const float at = (std::clamp(t, -1.0F, 1.0F) + 1) * (kSteps / 2.0F);
      const auto i = static_cast<int>(at);
      return values[i] + (at - static_cast<float>(i)) * (values[i + 1] - values[i]);
    }
  };

  Caps(ProbeOptions options, size_t d);

  const ProbeOptions& options() const { return options_; }
  const CapGeometry& geometry() const { return *options_.geometry; }
  Row log_shares(float dimension) const;

  /// The dimension to use for a query with these results.
  float dimension(const Results& results, float origin) const;

  size_t bytes() const { return rows_.size() * sizeof(Row); }

 private:
  ProbeOptions options_;
  std::vector<Row> rows_;  // for dimensions 1, sqrt(2), 2, ...
};

}  // namespace faiss_aps::probe
