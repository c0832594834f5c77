#pragma once

#include <faiss/IndexIVFPQ.h>

#include <memory>

#include "faiss_ext/codec.h"

namespace faiss_aps {

/// For product-quantizer codes of any width, residual or not.
std::unique_ptr<Codec> make_pq_codec(const faiss::IndexIVFPQ& index);

}  // namespace faiss_aps
