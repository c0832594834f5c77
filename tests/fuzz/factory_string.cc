// Any text is split into FAISS's part and ours, or refused with a message. FAISS's own parser is
// not ours to fuzz, so the whole factory gets only strings of tokens that it knows, in any order.
#include <absl/strings/str_join.h>
#include <faiss_aps/faiss_aps.h>

#include <array>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "api/description.h"
#include "tests/fuzz/require.h"

namespace faiss_aps {
namespace {

void parse(std::string_view text) {
  const Description parsed = parse_description(text);
  if (!parsed.adaptive && !parsed.maintained) require(parsed.stock == text);
  require(parsed.adaptive || !(parsed.target || parsed.rerank));
  require(parsed.maintained || !parsed.automatic_nlist);
}

void make(std::span<const uint8_t> choices) {
  static constexpr std::array kTokens{
      "Maintain", "IDMap",   "IDMap2",      "L2norm",    "PCA4",   "MinMax",        "IVF",
      "IVF0",     "IVF4",    "IVF99M",      "IVF_HNSW8", "IMI2x2", "Flat",          "FlatDedup",
      "PQ2",      "PQ2x4fs", "SQ8",         "RQ2x4",     "HNSW8",  "APS",           "APS0.5",
      "APS2",     "Rerank",  "Rerank(SQ8)", "RFlat",     "",       "IVF4(IVF2,APS)"};
  std::vector<const char*> tokens;
  for (const uint8_t choice : choices) tokens.push_back(kTokens[choice % kTokens.size()]);
  const std::string text = absl::StrJoin(tokens, ",");
  // With no token of ours it is FAISS's string, and FAISS sets no limit on the lists.
  if (const Description parsed = parse_description(text); !parsed.adaptive && !parsed.maintained)
    return;
  const std::unique_ptr<faiss::Index> index(faiss_aps::index_factory(8, text.c_str()));
  const float target = get_recall_target(index.get());
  require(target > 0 && target <= 1);
}

}  // namespace
}  // namespace faiss_aps

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr size_t kMaxTokens = 6;
  try {
    faiss_aps::parse({reinterpret_cast<const char*>(data), size});
    if (size <= kMaxTokens) faiss_aps::make({data, size});
  } catch (const faiss::FaissException& error) {
    require(error.what()[0] != '\0');
  }
  return 0;
}
