// A command gives a report, which is printed as JSON or described in text.
#pragma once

#include <chrono>
#include <cmath>
#include <nlohmann/json.hpp>

namespace faiss_aps::cli {

using Json = nlohmann::ordered_json;

/// A float as it was typed: 0.9 and not 0.899999976.
inline double as_typed(float value) { return std::round(1e6 * value) / 1e6; }

template <class Work>
double seconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace faiss_aps::cli
