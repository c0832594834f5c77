// The command line: its commands, options and help.
#pragma once

#include <cstdint>
#include <string>

#include "cli/commands/options.h"

namespace faiss_aps::cli {

inline constexpr int kFailed = 1;
inline constexpr int kBadUsage = 2;
inline constexpr int kFellShort = 3;

enum class Command : uint8_t { none, inspect, build, search, upgrade, maintain, eval };

/// A parsed command line. Only the options of its command are set.
struct Arguments {
  Command command = Command::none;  ///< none if help or a mistake has been printed
  int exit_code = 0;                ///< in that case
  bool json = false;
  bool check = false;
  int threads = 0;

  InspectOptions inspect;
  BuildCommandOptions build;
  SearchOptions search;
  RewriteOptions rewrite;
  EvalOptions eval;
};

Arguments parse_arguments(int argc, char** argv);

}  // namespace faiss_aps::cli
