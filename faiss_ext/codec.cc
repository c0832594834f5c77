#include "faiss_ext/codec.h"

#include <algorithm>

namespace faiss_aps {

const uint8_t* LossyCodec::encode(std::span<const faiss::idx_t> lists, const float* x,
                                  std::vector<uint8_t>& buffer) const {
  constexpr size_t kBlock = 32768;  // FAISS makes a copy of each block's residuals.
  buffer.assign(lists.size() * ivf_.code_size, 0);
  for (size_t first = 0; first < lists.size(); first += kBlock) {
    const auto count = static_cast<faiss::idx_t>(std::min(kBlock, lists.size() - first));
    ivf_.encode_vectors(count, x + first * ivf_.d, &lists[first], &buffer[first * ivf_.code_size]);
  }
  return buffer.data();
}

}  // namespace faiss_aps
