// The engines' state as CBOR. docs/file-format.md specifies it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "faiss_ext/index/core.h"

namespace faiss_aps {

std::vector<uint8_t> encode_state(const EngineState& state);

/// Throws if the bytes are not a state that a search can safely use.
EngineState decode_state(std::span<const uint8_t> bytes);

}  // namespace faiss_aps
