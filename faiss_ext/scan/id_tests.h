// Tests many ids at once. Each function writes the positions of those that pass, may write up to
// 16 entries past them, and returns their number.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace faiss_aps::scan {

/// An id passes if least <= id < end.
size_t select_in_range(std::span<const int64_t> ids, int64_t least, int64_t end, uint32_t* passed);

/// An id passes if bit (id & mask) of the bitmap exists and is set.
size_t select_in_bitmap(std::span<const int64_t> ids, int64_t mask, std::span<const uint8_t> bitmap,
                        uint32_t* passed);

}  // namespace faiss_aps::scan
