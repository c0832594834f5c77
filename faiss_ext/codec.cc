#include "faiss_ext/codec.h"

#include <faiss/IndexIVFFlat.h>

#include <algorithm>
#include "faiss_aps/cancel.h"

namespace faiss_aps {

Codec::Codec(const faiss::IndexIVF& ivf)
    : ivf_(ivf), lossy_(dynamic_cast<const faiss::IndexIVFFlat*>(&ivf) == nullptr) {}

const uint8_t* Codec::encode(std::span<const faiss::idx_t> lists, const float* x,
                             std::vector<uint8_t>& buffer) const {
  if (!lossy_) return reinterpret_cast<const uint8_t*>(x);
  constexpr size_t kBlock = 32768;  // FAISS makes a copy of each block's residuals.
  buffer.assign(lists.size() * ivf_.code_size, 0);
  for (size_t first = 0; first < lists.size(); first += kBlock) {
    CancelScope::check();
    const auto count = static_cast<faiss::idx_t>(std::min(kBlock, lists.size() - first));
    ivf_.encode_vectors(count, x + first * ivf_.d, &lists[first], &buffer[first * ivf_.code_size]);
  }
  return buffer.data();
}

}  // namespace faiss_aps
