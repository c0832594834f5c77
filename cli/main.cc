// The faiss-aps program: runs one command, and prints its report or its error.
#include <omp.h>

#include <exception>
#include <iostream>
#include <regex>

#include "cli/arguments.h"
#include "cli/commands/commands.h"

namespace {

using namespace faiss_aps::cli;

// File names need not be UTF-8.
std::string as_json(const Json& report) {
  const int indent = report.contains("ids") ? -1 : 2;  // Results would take a line for each number.
  return report.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

int run(const Arguments& given) {
  const auto print = [&](const Json& report, std::string (*describe)(const Json&)) {
    std::cout << (given.json ? as_json(report) : describe(report)) << std::flush;
    if (!std::cout) throw std::runtime_error("cannot write to the standard output");
    return given.check && report["meets_goal"] != true ? kFellShort : 0;
  };
  if (given.threads > 0) omp_set_num_threads(given.threads);
  switch (given.command) {
    case Command::inspect:
      return print(inspect(given.inspect), describe_inspection);
    case Command::build:
      return print(build(given.build), describe_build);
    case Command::search:
      return print(search(given.search), describe_search);
    case Command::upgrade:
      return print(upgrade_file(given.rewrite), describe_upgrade);
    case Command::maintain:
      return print(maintain_file(given.rewrite), describe_maintenance);
    case Command::eval:
      return print(evaluate(given.eval), describe_evaluation);
    case Command::none:
      break;
  }
  return given.exit_code;
}

int report_failure(const std::string& what, bool json) {
  // FAISS starts with the signature and the source line of the function that failed.
  const std::string message = std::regex_replace(
      what, std::regex(R"(Error in .{1,400}? at \S+:\d+: (Error: '.{1,200}?' failed: )?)"), "");
  std::cerr << "faiss-aps: " << message << '\n';
  if (json) std::cout << as_json({{"error", message}});
  return kFailed;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): only with no memory to print
int main(int argc, char** argv) {
  Arguments given;
  try {
    given = parse_arguments(argc, argv);
    return run(given);
  } catch (const std::bad_alloc&) {
    return report_failure("out of memory: use fewer rows or queries, or shorter codes", given.json);
  } catch (const std::exception& error) {
    return report_failure(error.what(), given.json);
  }
}
