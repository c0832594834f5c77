// A maintainer's state as CBOR. docs/file-format.md specifies it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "maintenance/maintainer.h"

namespace faiss_aps {

std::vector<uint8_t> encode_maintainer(const MaintainerState& state);
MaintainerState decode_maintainer(std::span<const uint8_t> bytes);

}  // namespace faiss_aps
