// Names one stored vector until the next write. For a name that lasts, see store/graph.h.
#pragma once

#include <compare>
#include <cstdint>

namespace faiss_aps {

struct Position {
  uint32_t list;  ///< FAISS's number for it
  uint32_t offset;

  friend auto operator<=>(const Position&, const Position&) = default;
};

}  // namespace faiss_aps
