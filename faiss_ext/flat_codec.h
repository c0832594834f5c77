#pragma once

#include <memory>

#include "faiss_ext/codec.h"

namespace faiss_aps {

/// For lists of plain floats: a sketch beside each.
std::unique_ptr<Codec> make_flat_codec();

}  // namespace faiss_aps
