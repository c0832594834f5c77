#pragma once

#include <memory>

#include "faiss_ext/store/codec.h"

namespace faiss_aps {

/// A sketch beside each list. For plain floats, and for any codes that the index can reconstruct.
std::unique_ptr<Codec> make_sketch_codec(const faiss::IndexIVF& ivf);

}  // namespace faiss_aps
