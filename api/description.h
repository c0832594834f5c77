// Our tokens in a factory string.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "faiss_aps/adaptive.h"

namespace faiss_aps {

struct Description {
  std::string stock;  ///< what FAISS's factory is given
  bool maintained = false;
  std::optional<size_t> nlist;  ///< to start with
  bool transformed = false;     ///< whether a transform comes before the IVF
  size_t code_bits = 1;         ///< of the widest part of a code
  bool automatic_nlist = false;
  bool adaptive = false;
  std::optional<float> target;
  std::optional<Precision> rerank;
  size_t links = 0;
};

Description parse_description(std::string_view text);

}  // namespace faiss_aps
