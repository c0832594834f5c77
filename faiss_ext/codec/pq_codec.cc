// A code stands for a + m + y: its list's encoding centroid (zero without residuals), the
// codebook's mean m, and centred codewords y. With p = q - m and any fixed origin o,
//   L2:             |p - a - y|^2 = |p - a|^2 + (|y|^2 + 2 <a - o, y>) - 2 <p - o, y>
//   inner product:  <q, a + m + y> = <q, a> + <q, m> + <q, y>
// The bracket is kept for each vector, so one table serves all the lists of a query.
#include "faiss_ext/codec/pq_codec.h"

#include <faiss/IndexIVFPQ.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>
#include <vector>

#include "faiss_ext/error.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/scan/code_scan.h"
#include "faiss_ext/scan/codeword_search.h"
#include "faiss_ext/scan/distance.h"

namespace faiss_aps {
namespace {

// Writes a + the codewords. With a length that is known, each part is a few instructions.
template <size_t kLength>
void add_codewords(const faiss::ProductQuantizer& pq, const uint8_t* code,
                   const float* __restrict a, float* __restrict out) {
  const size_t length = kLength > 0 ? kLength : pq.dsub;
  const float* book = pq.centroids.data();
  const auto add = [&](size_t word) {
    for (size_t j = 0; j < length; ++j) out[j] = a[j] + book[word * length + j];
    book += pq.ksub * length;
    a += length;
    out += length;
  };
  if (pq.nbits == 8) {
    for (const uint8_t word : std::span(code, pq.M)) add(word);
    return;
  }
  faiss::PQDecoderGeneric words(code, static_cast<int>(pq.nbits));
  for (size_t part = 0; part < pq.M; ++part) add(words.decode());
}

auto* decoder_for(size_t length) {
  switch (length) {
    case 2:
      return add_codewords<2>;
    case 4:
      return add_codewords<4>;
    case 8:
      return add_codewords<8>;
    case 16:
      return add_codewords<16>;
    default:
      return add_codewords<0>;
  }
}

class PqCodec final : public Codec {
 public:
  PqCodec(const faiss::IndexIVF& ivf, const faiss::ProductQuantizer& pq) : Codec(ivf), pq_(pq) {}

  void start(const Centroids& centroids) override {
    centroids_ = &centroids;
    codebook_.emplace(pq_.centroids.data(), pq_.d, pq_.M, pq_.nbits);
    encoder_.emplace(pq_.centroids.data(), pq_.d, pq_.M, pq_.ksub);
    decode_ = decoder_for(pq_.dsub);
    zeros_.assign(pq_.d, 0);
    origin_ = ivf().by_residual ? centroids.router().mean() : zeros_;
    terms_.clear();
  }

  void opened(const ListView& view) override {
    if (view.id >= terms_.size()) terms_.resize(view.id + 1);
  }

  void erasing(const ListView& view, size_t offset) override {
    if (centroids_->by_direction()) return;
    terms_[view.id][offset] = terms_[view.id].back();
    terms_[view.id].pop_back();
  }

  void appended(const ListView& view, size_t first) override {
    if (view.size == 0) terms_[view.id] = std::vector<float>();
    if (centroids_->by_direction() || view.size == 0) return;
    scan::resize_sparingly(terms_[view.id], view.size);
    const size_t d = pq_.d;
    std::vector<float> shift(d);
    std::transform(encoding_centroid(view.list), encoding_centroid(view.list) + d, origin_.begin(),
                   shift.begin(), std::minus());
    std::vector<float> y(d);
    std::vector<float> less_mean(d);
    std::ranges::transform(codebook_->mean, less_mean.begin(), std::negate());
    for (size_t i = first; i < view.size; ++i) {
      decode_(pq_, view.code(i), less_mean.data(), y.data());
      terms_[view.id][i] =
          scan::dot(y.data(), y.data(), d) + 2 * scan::dot(shift.data(), y.data(), d);
    }
  }

  const float* decode(const ListView& view, size_t offset, float* buffer) const override {
    decode_(pq_, view.code(offset), encoding_centroid(view.list), buffer);
    return buffer;
  }

  void check_same_codes(const faiss::IndexIVF& other) const override {
    if (other.by_residual != ivf().by_residual ||
        dynamic_cast<const faiss::IndexIVFPQ&>(other).pq.centroids != pq_.centroids) {
      fail("cannot merge: the codebooks differ. Add the other index's vectors instead");
    }
  }

  // Rounding cannot add more than half a step for each part.
  float certain_epsilon() const override { return std::sqrt(3 * static_cast<float>(pq_.M)); }

  std::unique_ptr<ListReader> reader() const override { return std::make_unique<Reader>(*this); }

  void count_bytes(MemoryUse& bytes) const override {
    for (const std::vector<float>& terms : terms_)
      bytes.sketch += sizeof(std::vector<float>) + sizeof(float) * terms.capacity();
    bytes.routing += sizeof(uint16_t) * codebook_->values.size();
    const auto* with_table = dynamic_cast<const faiss::IndexIVFPQ*>(&ivf());
    const size_t table = with_table != nullptr ? with_table->precomputed_table.size() : 0;
    bytes.quantizers +=
        sizeof(float) * (2 * pq_.centroids.size() + table);  // The encoder has a copy.
  }

 protected:
  void encode_block(std::span<const faiss::idx_t> lists, const float* x,
                    uint8_t* codes) const override {
    constexpr size_t kPiece = 256;
    parallel_pieces(lists.size(), kPiece, [&](size_t first, size_t end) {
      std::vector<float> residuals((end - first) * pq_.d);
      for (size_t row = first; row < end; ++row) {
        std::transform(x + row * pq_.d, x + (row + 1) * pq_.d, encoding_centroid(lists[row]),
                       &residuals[(row - first) * pq_.d], std::minus());
      }
      std::vector<uint32_t> nearest((end - first) * pq_.M);
      encoder_->nearest(end - first, residuals.data(), nearest.data());
      for (size_t row = first; row < end; ++row) {
        faiss::PQEncoderGeneric code(codes + row * pq_.code_size, static_cast<int>(pq_.nbits));
        for (const uint32_t word : std::span(nearest).subspan((row - first) * pq_.M, pq_.M))
          code.encode(word);
      }
    });
  }

 private:
  class Reader final : public ListReader {
   public:
    explicit Reader(const PqCodec& codec)
        : codec_(codec),
          by_direction_(codec.centroids_->by_direction()),
          tables_(*codec.codebook_),
          shifted_(codec.pq_.d),
          buffer_(codec.pq_.d) {}

    void set_query(const float* query) override {
      query_ = query;
      const std::vector<float>& mean = codec_.codebook_->mean;
      if (by_direction_) {
        tables_.set(query, codec_.zeros_.data(), -1);
        mean_distance_ = distance_to(mean.data());
      } else {
        std::transform(query, query + mean.size(), mean.begin(), shifted_.begin(), std::minus());
        tables_.set(shifted_.data(), codec_.origin_.data(), -2);
      }
    }

    void prefetch_list(const ListView& view) override {
      scan::prefetch(view.codes, kListHead);
      if (!by_direction_) scan::prefetch(codec_.terms_[view.id].data(), kListHead / 4);
    }

    void shortlist(const ListView& view, float epsilon, float bound,
                   scan::Shortlist& out) override {
      const float* encoding_centroid = codec_.encoding_centroid(view.list);
      const float base = by_direction_ ? distance_to(encoding_centroid) + mean_distance_
                                       : scan::squared_distance(shifted_.data(), encoding_centroid,
                                                                shifted_.size());
      // The terms are large beside their sum, so single precision adds an error of its own.
      constexpr float kFloatError = 1e-6F;
      const float error = tables_.rounding_error() + kFloatError * std::abs(base);
      const float* terms = by_direction_ ? nullptr : codec_.terms_[view.id].data();
      tables_.scan(view.codes, view.size, terms, base, epsilon * error, error, bound, out);
    }

    void prefetch(const ListView& /*view*/, size_t /*offset*/) const override {}

    float distance(const ListView& view, size_t offset) override {
      return distance_to(codec_.decode(view, offset, buffer_.data()));
    }

   private:
    float distance_to(const float* x) const {
      return distance_between(query_, x, buffer_.size(), by_direction_);
    }

    const PqCodec& codec_;
    bool by_direction_;
    scan::CodeQuery tables_;
    const float* query_ = nullptr;
    float mean_distance_ = 0;
    std::vector<float> shifted_;
    std::vector<float> buffer_;
  };

  const float* encoding_centroid(size_t list) const {
    return ivf().by_residual ? centroids_->encoding_centroid(list) : zeros_.data();
  }

  const faiss::ProductQuantizer& pq_;
  const Centroids* centroids_ = nullptr;
  std::optional<scan::Codebook> codebook_;
  std::optional<scan::CodewordSearch> encoder_;
  decltype(decoder_for(0)) decode_ = nullptr;
  std::vector<float> zeros_;
  std::vector<float> origin_;
  std::vector<std::vector<float>> terms_;  // by list id
};

}  // namespace

std::unique_ptr<Codec> make_pq_codec(const faiss::IndexIVF& ivf,
                                     const faiss::ProductQuantizer& pq) {
  return std::make_unique<PqCodec>(ivf, pq);
}

}  // namespace faiss_aps
