#include "sqlite/options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <regex>
#include <set>

#include "sqlite/error.h"

namespace faiss_aps::sqlite {
namespace {

constexpr int kMaxThreads = 1024;
constexpr size_t kLongestIndex = 100;  // std::regex recurses on each character

std::string_view unquoted(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const bool quoted =
      text.size() >= 2 && text.front() == text.back() && (text[0] == '\'' || text[0] == '"');
  return quoted ? absl::StripAsciiWhitespace(text.substr(1, text.size() - 2)) : text;
}

int parse_count(std::string_view name, std::string_view text, int most) {
  int count = 0;
  if (!absl::SimpleAtoi(text, &count) || count < 1 || count > most)
    refuse("%s is \"%s\", and must be a whole number from 1 to %d", name, text, most);
  return count;
}

float parse_share(std::string_view name, std::string_view text, std::string_view range,
                  float left_out) {
  float share = 0;
  if (!absl::SimpleAtof(text, &share) || !(share >= 0 && share <= 1) || share == left_out)
    refuse("%s is \"%s\", and must be a number in %s: write 95%% as 0.95", name, text, range);
  return share;
}

Metric parse_metric(std::string_view text) {
  const std::string name = absl::AsciiStrToLower(text);
  if (name == "l2" || name == "euclidean") return Metric::l2;
  if (name == "cosine") return Metric::cosine;
  if (name == "ip" || name == "inner_product" || name == "dot") return Metric::inner_product;
  refuse("metric is \"%s\", and must be l2, cosine or ip", text);
}

// Takes only what can start empty, remove by id, and be made without claiming much memory.
std::string parse_index(std::string_view text) {
  static const std::regex kGrammar(
      R"((?:Maintain,)?(IVF(?:[1-9]\d{0,5})?(?:_HNSW(?:[4-9]|[1-9]\d))?))"
      R"((,Flat|,SQ(?:4|6|8|fp16)|,PQ[1-9]\d{0,3}(?:x4fsr?|(?:x[4-8])?(?:np)?))?)"
      R"((,APS[.\d]*)?(,Rerank(?:\(\w+\))?|,Links\d*)?)");
  const std::string bare = absl::StrReplaceAll(text, {{" ", ""}});
  std::smatch parts;
  if (bare.size() > kLongestIndex || !std::regex_match(bare, parts, kGrammar)) {
    refuse(
        "index is \"%s\", and must be IVF with Flat, SQ or PQ codes, such as 'IVF,APS', "
        "'IVF,APS,Links', 'IVF,SQ8' or 'IVF1024,PQ32,APS,Rerank'",
        text);
  }
  return absl::StrCat("Maintain,", parts.str(1), parts.str(2),
                      parts[3].matched ? parts.str(3) : ",APS", parts.str(4));
}

void set_option(const std::string& name, std::string_view value, Options& options) {
  if (name == "dim") {
    options.dim = parse_count(name, value, kMaxDimensions);
  } else if (name == "metric") {
    options.metric = parse_metric(value);
  } else if (name == "index") {
    options.index = parse_index(value);
    options.has_trained_codes = std::regex_search(options.index, std::regex(R"([SP]Q\d)"));
    options.has_float16 = absl::StrContains(options.index, "SQfp16");
  } else if (name == "recall") {
    options.recall = parse_share(name, value, "(0, 1]", 0);
  } else if (name == "confidence") {
    options.confidence = parse_share(name, value, "[0, 1)", 1);
  } else if (name == "threads") {
    options.threads = parse_count(name, value, kMaxThreads);
  } else {
    refuse("\"%s\" is no option: they are dim, metric, index, recall, confidence and threads",
           name);
  }
}

}  // namespace

Options parse_options(std::span<const std::string_view> arguments) {
  Options options;
  std::set<std::string> seen;
  for (const std::string_view argument : arguments) {
    const size_t equals = argument.find('=');
    if (equals == std::string_view::npos) {
      refuse("cannot read \"%s\": write name=value, with quotes round a value that has commas",
             argument);
    }
    const std::string name = absl::AsciiStrToLower(unquoted(argument.substr(0, equals)));
    if (!seen.insert(name).second) refuse("%s is given twice", name);
    set_option(name, unquoted(argument.substr(equals + 1)), options);
  }
  if (options.dim == 0) refuse("dim is missing: write, for example, faiss_aps(dim=384)");
  return options;
}

}  // namespace faiss_aps::sqlite
