#pragma once

#include <faiss/impl/ProductQuantizer.h>

#include <memory>

#include "faiss_ext/store/codec.h"

namespace faiss_aps {

/// For product-quantizer codes of any width, residual or not.
std::unique_ptr<Codec> make_pq_codec(const faiss::IndexIVF& ivf, const faiss::ProductQuantizer& pq);

}  // namespace faiss_aps
