// faiss-aps eval: builds an index, and measures its recall, work and latency beside stock FAISS.
#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace faiss_aps::cli {

using Json = nlohmann::ordered_json;

/// In place of a path, this names seeded synthetic data.
inline constexpr const char* kDemoData = "demo";

struct EvalOptions {
  std::string base;
  std::string queries;  ///< if empty, rows of the base are held out
  std::string index;    ///< if empty, an IVF sized for the base
  std::optional<float> recall;
  size_t k = 10;
  std::string metric = "l2";
  std::optional<size_t> rows;
  size_t most_queries = 10'000;
};

Json evaluate(const EvalOptions& options);

/// What evaluate() gave, for people.
std::string describe_evaluation(const Json& report);

}  // namespace faiss_aps::cli
