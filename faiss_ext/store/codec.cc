#include "faiss_ext/store/codec.h"

#include <faiss/IndexIVFFlat.h>
#include <faiss/IndexScalarQuantizer.h>

#include <algorithm>

#include "faiss_aps/cancel.h"
#include "faiss_ext/error.h"
#include "faiss_ext/validation.h"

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

// Other codes stand for points among the training vectors.
void Codec::check_codes(std::span<const faiss::idx_t> lists, const uint8_t* codes) const {
  const auto* scalar = dynamic_cast<const faiss::IndexIVFScalarQuantizer*>(&ivf_);
  if (scalar == nullptr || scalar->sq.qtype != faiss::ScalarQuantizer::QT_fp16) return;
  const std::unique_ptr<faiss::ScalarQuantizer::SQuantizer> decoder(scalar->sq.select_quantizer());
  std::vector<float> decoded(ivf_.d);
  for (size_t row = 0; row < lists.size(); ++row) {
    decoder->decode_vector(codes + row * ivf_.code_size, decoded.data());
    if (is_usable(decoded.data(), ivf_.d)) continue;
    fail(
        "cannot add row %d: it is beyond the range of half floats, 65504. Scale the vectors down, "
        "or use SQbf16. Nothing was changed",
        row);
  }
}

void Codec::encode_block(std::span<const faiss::idx_t> lists, const float* x,
                         uint8_t* codes) const {
  ivf_.encode_vectors(static_cast<faiss::idx_t>(lists.size()), x, lists.data(), codes);
}

}  // namespace faiss_aps
