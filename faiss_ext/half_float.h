#pragma once

namespace faiss_aps {

inline constexpr float kMaxHalf = 65504;

/// The largest value that SQfp16 is sure to hold. It stores a value less its centroid's, which may
/// lie opposite.
inline constexpr float kMaxResidualHalf = kMaxHalf / 2;

}  // namespace faiss_aps
