#include "faiss_ext/scan/code_scan.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "faiss_ext/scan/code_scan.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "faiss_ext/scan/shortlist-inl.h"

HWY_BEFORE_NAMESPACE();
namespace faiss_aps::scan::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, 16>;
using Bytes = hn::CappedTag<uint8_t, 64>;
using Words = hn::Repartition<uint16_t, Bytes>;

constexpr size_t kBlock = kWord;  // codes summed at a time

// Fills `exact` with each part's products, less that part's least. Returns their sum and the widest
// range.
HWY_INLINE CodeQuery::Scale multiply(const Codebook& book, const float* u, float* exact) {
  const Floats df;
  const hn::Rebind<hwy::bfloat16_t, Floats> dbf;
  const size_t length = book.d / book.parts;
  const auto* values = reinterpret_cast<const hwy::bfloat16_t*>(book.values.data());
  auto widest = hn::Set(df, 255 * std::numeric_limits<float>::min());
  float floor = 0;
  for (size_t part = 0; part < book.parts; ++part, exact += book.stride, u += length) {
    auto least = hn::Inf(df);
    for (size_t i = 0; i < book.stride; i += hn::Lanes(df)) {
      auto sum = hn::Zero(df);
      for (size_t j = 0; j < length; ++j) {
        const auto value = hn::PromoteTo(df, hn::Load(dbf, values + j * book.stride + i));
        sum = hn::MulAdd(hn::Set(df, u[j]), value, sum);
      }
      hn::Store(sum, df, exact + i);
      least = hn::Min(least, sum);
    }
    least = hn::MinOfLanes(df, least);
    floor += hn::GetLane(least);
    for (size_t i = 0; i < book.stride; i += hn::Lanes(df)) {
      const auto above = hn::Sub(hn::Load(df, exact + i), least);
      hn::Store(above, df, exact + i);
      widest = hn::Max(widest, above);
    }
    values += length * book.stride;
  }
  return {hn::ReduceMax(df, widest), floor};
}

CodeQuery::Scale tabulate(const Codebook& book, const float* u, float* exact, uint8_t* tables) {
  const Floats df;
  const hn::Rebind<uint8_t, Floats> d8;
  CodeQuery::Scale scale = multiply(book, u, exact);
  // All parts must add up in 16 bits, and the two halves of a 4-bit byte in 8.
  scale.step /=
      static_cast<float>(std::min<size_t>(book.bits == 4 ? 127 : 255, 65535 / book.parts));
  const auto per_step = hn::Set(df, 1 / scale.step);
  for (size_t i = 0; i < book.parts * book.stride; i += hn::Lanes(df)) {
    hn::Store(hn::DemoteTo(d8, hn::NearestInt(hn::Mul(hn::Load(df, exact + i), per_step))), d8,
              tables + i);
  }
  return scale;
}

// Each 128-bit block of the result holds 16 bytes of a row, and the rows are `apart` bytes apart.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const uint8_t* first, size_t apart) {
  if constexpr (hn::MaxLanes(d) == 16) {
    return hn::LoadU(d, first);
  } else {
    const hn::Half<D> half;
    const uint8_t* upper = first + hn::MaxLanes(half) / 16 * apart;
    return hn::Combine(d, load_blocks(half, upper, apart), load_blocks(half, first, apart));
  }
}

// Turns 16 bytes of one register's worth of codes into 16 registers of one byte of each code.
HWY_INLINE std::array<hn::Vec<Bytes>, 16> load_columns(const uint8_t* codes, size_t code_size) {
  const Bytes du;
  std::array<hn::Vec<Bytes>, 16> rows;
  HWY_UNROLL(16)
  for (size_t i = 0; i < 16; ++i) rows[i] = load_blocks(du, codes + i * code_size, 16 * code_size);
  HWY_UNROLL(4)
  for (int round = 0; round < 4; ++round) {  // Four perfect shuffles transpose 16 by 16.
    const auto before = rows;
    HWY_UNROLL(8)
    for (size_t i = 0; i < 8; ++i) {
      rows[2 * i] = hn::InterleaveLower(du, before[i], before[i + 8]);
      rows[2 * i + 1] = hn::InterleaveUpper(du, before[i], before[i + 8]);
    }
  }
  return rows;
}

// Only with VBMI are 256 entries quicker to look up in registers than in memory.
constexpr bool kWideLookups = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;

template <size_t kBits>
HWY_INLINE hn::Vec<Bytes> look_up(hn::Vec<Bytes> column, const uint8_t* tables) {
  const Bytes du;
  if constexpr (kBits == 4) {
    return hn::Add(
        hn::TableLookupBytes(hn::LoadDup128(du, tables), hn::And(column, hn::Set(du, 15))),
        hn::TableLookupBytes(hn::LoadDup128(du, tables + 16), hn::ShiftRight<4>(column)));
  } else {
    const auto at = hn::IndicesFromVec(du, hn::And(column, hn::Set(du, 127)));
    const auto low =
        hn::TwoTablesLookupLanes(du, hn::Load(du, tables), hn::Load(du, tables + 64), at);
    const auto high =
        hn::TwoTablesLookupLanes(du, hn::Load(du, tables + 128), hn::Load(du, tables + 192), at);
    return hn::IfThenElse(hn::Gt(column, hn::Set(du, 127)), high, low);
  }
}

// Reads a whole block of codes, and up to 15 bytes beyond it.
template <size_t kBits>
HWY_INLINE void sum_in_registers(const uint8_t* codes, size_t code_size, const uint8_t* tables,
                                 uint16_t* sums) {
  constexpr size_t kTableBytes = kBits == 4 ? 32 : 256;  // for each byte of code
  const Words d16;
  for (size_t first = 0; first < kBlock; first += hn::Lanes(Bytes())) {
    auto both = hn::Zero(d16);  // the even code's sum, plus 256 times the odd one's
    auto odd = hn::Zero(d16);
    for (size_t byte = 0; byte < code_size; byte += 16) {
      const auto columns = load_columns(codes + first * code_size + byte, code_size);
      HWY_UNROLL(16)
      for (size_t i = 0; i < 16; ++i) {
        if (byte + i >= code_size) break;
        const auto found =
            hn::BitCast(d16, look_up<kBits>(columns[i], tables + (byte + i) * kTableBytes));
        both = hn::Add(both, found);
        odd = hn::Add(odd, hn::ShiftRight<8>(found));
      }
    }
    hn::StoreInterleaved2(hn::Sub(both, hn::ShiftLeft<8>(odd)), odd, d16, sums + first);
  }
}

// Eight codes at a time, so that their loads overlap.
HWY_INLINE void sum_bytes(const uint8_t* codes, size_t code_size, const uint8_t* tables,
                          uint16_t* sums) {
  for (size_t first = 0; first < kBlock; first += 8, codes += 8 * code_size) {
    std::array<uint32_t, 8> partial{};
    for (size_t byte = 0; byte < code_size; ++byte) {
      HWY_UNROLL(8)
      for (size_t i = 0; i < 8; ++i) partial[i] += tables[256 * byte + codes[i * code_size + byte]];
    }
    std::ranges::copy(partial, sums + first);
  }
}

// Any width: FAISS packs the parts from the lowest bit up.
HWY_INLINE void sum_bits(const Codebook& book, const uint8_t* codes, size_t code_size,
                         const uint8_t* tables, uint16_t* sums) {
  const uint32_t mask = (uint32_t{1} << book.bits) - 1;
  for (size_t i = 0; i < kBlock; ++i, codes += code_size) {
    uint32_t sum = 0;
    for (size_t part = 0, bit = 0; part < book.parts; ++part, bit += book.bits) {
      uint32_t word = 0;
      std::memcpy(&word, codes + bit / 8, sizeof(word));
      sum += tables[part * book.stride + (word >> (bit % 8) & mask)];
    }
    sums[i] = sum;
  }
}

HWY_INLINE void sum_block(const Codebook& book, const uint8_t* codes, size_t code_size,
                          const uint8_t* tables, uint16_t* sums) {
  if (book.bits == 4) {
    sum_in_registers<4>(codes, code_size, tables, sums);
  } else if (book.bits != 8) {
    sum_bits(book, codes, code_size, tables, sums);
  } else if constexpr (kWideLookups) {
    sum_in_registers<8>(codes, code_size, tables, sums);
  } else {
    sum_bytes(codes, code_size, tables, sums);
  }
}

// lower = base + term + step * sum
void scan_codes(const Codebook& book, const uint8_t* tables, const uint8_t* codes, size_t count,
                const float* terms, float base, float step, float error, float bound,
                uint8_t* spare, Shortlist& out) {
  const Floats df;
  const hn::RebindToSigned<Floats> di;
  const hn::Rebind<uint16_t, Floats> dsum;
  const size_t code_size = hwy::DivCeil(book.parts * book.bits, 8);
  const size_t block_bytes = kBlock * code_size;
  Appender<Floats> appender(bound);
  for (size_t first = 0; first < count; first += kBlock, codes += block_bytes) {
    const size_t left = count - first;
    const uint8_t* block = codes;
    if (left * code_size < block_bytes + 16) {  // The sums read more than is left of the list.
      block = static_cast<uint8_t*>(std::memcpy(spare, codes, std::min(left, kBlock) * code_size));
    } else {
      constexpr size_t kAhead = 2048;
      for (size_t at = 0; at < block_bytes; at += 64)
        __builtin_prefetch(codes + std::max(kAhead, block_bytes) + at);
    }
    HWY_ALIGN std::array<uint16_t, kBlock> sums;
    sum_block(book, block, code_size, tables, sums.data());
    for (size_t i = 0; i < std::min(left, kBlock); i += hn::Lanes(df)) {
      const auto sum = hn::ConvertTo(df, hn::PromoteTo(di, hn::Load(dsum, &sums[i])));
      auto lower = hn::MulAdd(sum, hn::Set(df, step), hn::Set(df, base));
      if (terms != nullptr) lower = hn::Add(lower, hn::LoadN(df, terms + first + i, left - i));
      appender.put(i, lower);
    }
    appender.flush(first, std::min(left, kBlock), [error](size_t /*i*/) { return error; }, out);
  }
}

}  // namespace faiss_aps::scan::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace faiss_aps::scan {

HWY_EXPORT(tabulate);
HWY_EXPORT(scan_codes);

Codebook::Codebook(const float* codewords, size_t d, size_t parts, size_t bits)
    : d(d),
      parts(parts),
      bits(bits),
      stride(std::max<size_t>(16, size_t{1} << bits)),
      mean(d),
      values(d * stride) {
  const size_t words = size_t{1} << bits;
  const size_t length = d / parts;
  for (size_t j = 0; j < d; ++j) {
    const auto at = [&](size_t word) {
      return codewords[(j / length * words + word % words) * length + j % length];
    };
    for (size_t word = 0; word < words; ++word) mean[j] += at(word) / static_cast<float>(words);
    for (size_t word = 0; word < stride; ++word) {
      const float value = at(word) - mean[j];
      values[j * stride + word] = std::bit_cast<uint16_t>(hwy::BF16FromF32(value));
      energy += value * value / static_cast<float>(stride);
    }
  }
}

// An odd number of 4-bit parts ends in half a byte, which looks up a table of zeros.
CodeQuery::CodeQuery(const Codebook& codebook)
    : codebook_(codebook),
      u_(codebook.d),
      exact_(codebook.parts * codebook.stride),
      tables_((codebook.parts + 1) * codebook.stride),
      spare_(64 * hwy::DivCeil(codebook.parts * codebook.bits, 8) + 16) {}

void CodeQuery::set(const float* query, const float* origin, float scale) {
  for (size_t j = 0; j < u_.size(); ++j) u_[j] = scale * (query[j] - origin[j]);
  scale_ = HWY_DYNAMIC_DISPATCH(tabulate)(codebook_, u_.data(), exact_.data(), tables_.data());
}

float CodeQuery::rounding_error() const {
  // Each entry is off by up to half a step, which has variance 1/12, and bfloat16 adds a little.
  return scale_.step * std::sqrt(static_cast<float>(codebook_.parts) / 11);
}

void CodeQuery::scan(const uint8_t* codes, size_t count, const float* terms, float base,
                     float margin, float error, float bound, Shortlist& out) {
  out.reserve(count);
  HWY_DYNAMIC_DISPATCH(scan_codes)
  (codebook_, tables_.data(), codes, count, terms, base + scale_.floor - margin, scale_.step, error,
   bound, spare_.data(), out);
}

}  // namespace faiss_aps::scan
#endif
