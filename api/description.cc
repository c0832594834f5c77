#include "api/description.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <vector>

#include "faiss_ext/error.h"

namespace faiss_aps {
namespace {

// Splits at the commas that are outside parentheses.
std::vector<std::string_view> split(std::string_view text) {
  std::vector<std::string_view> tokens;
  int depth = 0;
  size_t start = 0;
  for (size_t i = 0; i <= text.size(); ++i) {
    if (i == text.size() || (text[i] == ',' && depth == 0)) {
      tokens.push_back(absl::StripAsciiWhitespace(text.substr(start, i - start)));
      start = i + 1;
    } else {
      depth += static_cast<int>(text[i] == '(') - static_cast<int>(text[i] == ')');
    }
  }
  return tokens;
}

std::optional<float> parse_target(std::string_view token) {
  const std::string_view number = token.substr(std::string_view("APS").size());
  if (number.empty()) return std::nullopt;
  float target = 0;
  if (!absl::SimpleAtof(number, &target))
    fail("cannot read \"%s\": write APS, or a target as in APS0.9", token);
  return target;
}

Precision parse_rerank(std::string_view token) {
  if (token == "Rerank" || token == "Rerank(Flat)") return Precision::fp32;
  if (token == "Rerank(SQfp16)") return Precision::fp16;
  if (token == "Rerank(SQ8)") return Precision::sq8;
  fail("cannot read \"%s\": write Rerank, Rerank(SQfp16) or Rerank(SQ8)", token);
}

size_t parse_links(std::string_view token) {
  const std::string_view number = token.substr(std::string_view("Links").size());
  size_t count = kDefaultLinks;
  if (!number.empty() && (!absl::SimpleAtoi(number, &count) || count == 0))
    fail("cannot read \"%s\": write Links, or their number as in Links48", token);
  return count;
}

// The lists that a token such as IVF64k_HNSW32 or IMI2x10 asks FAISS for, at most SIZE_MAX.
std::optional<size_t> list_count(std::string_view token) {
  const bool product = absl::ConsumePrefix(&token, "IMI2x");
  if (!product && !absl::ConsumePrefix(&token, "IVF")) return std::nullopt;
  const std::string_view digits = token.substr(0, token.find_first_not_of("0123456789"));
  if (digits.empty()) return std::nullopt;
  uint32_t number = 0;
  if (!absl::SimpleAtoi(digits, &number)) return SIZE_MAX;
  if (product) return number < 32 ? size_t{1} << (2 * number) : SIZE_MAX;
  token.remove_prefix(digits.size());
  if (token.starts_with('M')) return size_t{number} << 20;
  return token.starts_with('k') ? size_t{number} << 10 : number;
}

// The most bits in a part that a token such as PQ8x12np or RQ2x8_4x4 asks FAISS for.
size_t code_bits(std::string_view token) {
  size_t most = 1;
  if (token.find('Q') == std::string_view::npos) return most;
  for (const std::string_view part : absl::StrSplit(token, absl::ByAnyChar("_(,"))) {
    size_t bits = 0;
    if (const size_t x = part.rfind('x'); x != std::string_view::npos)
      std::from_chars(part.data() + x + 1, part.data() + part.size(), bits);
    most = std::max(most, bits);
  }
  return most;
}

// Notes APS, Rerank or Links. `kept` holds the tokens for FAISS so far.
void take_ours(std::string_view text, std::string_view token, std::vector<std::string>& kept,
               Description& out) {
  if (token.starts_with("Rerank")) {
    if (!out.adaptive || out.rerank)
      fail("in \"%s\", Rerank must come once, after APS: \"IVF4096,PQ32,APS,Rerank\"", text);
    out.rerank = parse_rerank(token);
    return;
  }
  if (token.starts_with("Links")) {
    if (!out.adaptive || out.links > 0)
      fail("in \"%s\", Links must come once, after APS: \"IVF4096,APS,Links\"", text);
    out.links = parse_links(token);
    return;
  }
  if (out.adaptive || kept.empty())
    fail("in \"%s\", APS must come once, after the IVF: \"IVF4096,APS\"", text);
  out.adaptive = true;
  out.target = parse_target(token);
  if (kept.back().starts_with("IVF") || kept.back().starts_with("IMI")) kept.emplace_back("Flat");
}

}  // namespace

Description parse_description(std::string_view text) {
  const std::vector<std::string_view> tokens = split(text);
  Description out{.maintained = std::ranges::count(tokens, "Maintain") > 0};
  std::vector<std::string> kept;
  for (const std::string_view token : tokens) {
    // An IndexMaintained keeps ids and reconstructs by them itself, and safely among threads.
    if (out.maintained && (token == "Maintain" || token == "IDMap" || token == "IDMap2")) continue;
    if (token.starts_with("APS") || token.starts_with("Rerank") || token.starts_with("Links")) {
      take_ours(text, token, kept, out);
    } else if (token == "IVF" || token.starts_with("IVF_")) {
      if (!out.maintained)
        fail("in \"%s\", IVF needs a number of lists, or the prefix \"Maintain,\" to choose it",
             text);
      out.automatic_nlist = true;
      out.nlist = 1;
      kept.push_back(absl::StrCat("IVF1", token.substr(3)));
    } else {
      if (!out.nlist) out.nlist = list_count(token);
      if (!out.nlist && !token.starts_with("IDMap")) out.transformed = true;
      out.code_bits = std::max(out.code_bits, code_bits(token));
      kept.emplace_back(token);
    }
  }
  out.stock = out.adaptive || out.maintained ? absl::StrJoin(kept, ",") : text;
  return out;
}

}  // namespace faiss_aps
