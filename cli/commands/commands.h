// Each command gives a report, and can describe that report for people.
#pragma once

#include <string>

#include "cli/commands/options.h"
#include "cli/report/report.h"

namespace faiss_aps::cli {

/// Builds an index in memory, and measures its recall, work and latency beside stock FAISS.
Json evaluate(const EvalOptions& options);
std::string describe_evaluation(const Json& report);

Json inspect(const InspectOptions& options);
std::string describe_inspection(const Json& report);

Json build(const BuildCommandOptions& options);
std::string describe_build(const Json& report);

/// Without an output file, the report holds the results, and is described as their table.
Json search(const SearchOptions& options);
std::string describe_search(const Json& report);

Json upgrade_file(const RewriteOptions& options);
std::string describe_upgrade(const Json& report);

Json maintain_file(const RewriteOptions& options);
std::string describe_maintenance(const Json& report);

}  // namespace faiss_aps::cli
