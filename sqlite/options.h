// The arguments of CREATE VIRTUAL TABLE.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace faiss_aps::sqlite {

enum class Metric : uint8_t { l2, cosine, inner_product };

struct Options {
  int dim = 0;
  Metric metric = Metric::l2;
  std::string index = "Maintain,IVF,APS";
  std::optional<float> recall;
  std::optional<float> confidence;
  int threads = 1;
  bool has_trained_codes = false;  ///< SQ or PQ, which suit only data like their training's
  bool has_float16 = false;        ///< in the codes or the re-rank store
};

inline constexpr int kMaxDimensions = 16384;  // the index's limit

/// Each argument is "name=value". Throws std::invalid_argument.
Options parse_options(std::span<const std::string_view> arguments);

}  // namespace faiss_aps::sqlite
