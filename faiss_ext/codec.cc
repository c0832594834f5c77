#include "faiss_ext/codec.h"

#include <faiss/IndexIVFFlat.h>

#include <algorithm>

#include "faiss_aps/cancel.h"

namespace faiss_aps {

Codec::Codec(const faiss::IndexIVF& ivf)
    : ivf_(ivf), lossy_(dynamic_cast<const faiss::IndexIVFFlat*>(&ivf) == nullptr) {}

const uint8_t* Codec::encode(std::span<const faiss::idx_t> lists, const float* x, bool quickly,
                             std::vector<uint8_t>& buffer) const {
  if (!lossy_) return reinterpret_cast<const uint8_t*>(x);
  constexpr size_t kBlock = 32768;  // FAISS makes a copy of each block's residuals.
  buffer.assign(lists.size() * ivf_.code_size, 0);
  for (size_t first = 0; first < lists.size(); first += kBlock) {
    CancelScope::check();
    const auto block = lists.subspan(first, std::min(kBlock, lists.size() - first));
    if (quickly) {
      encode_block(block, x + first * ivf_.d, &buffer[first * ivf_.code_size]);
    } else {
      Codec::encode_block(block, x + first * ivf_.d, &buffer[first * ivf_.code_size]);
    }
  }
  return buffer.data();
}

void Codec::encode_block(std::span<const faiss::idx_t> lists, const float* x,
                         uint8_t* codes) const {
  ivf_.encode_vectors(static_cast<faiss::idx_t>(lists.size()), x, lists.data(), codes);
}

}  // namespace faiss_aps
