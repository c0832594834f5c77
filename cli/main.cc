#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>

#include "cli/eval.h"

namespace {

using namespace faiss_aps::cli;

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

int run(int argc, char** argv) {
  CLI::App app("IVF search at a recall target.", "faiss-aps");
  app.set_version_flag("--version", FAISS_APS_VERSION);
  app.require_subcommand(1);
  app.footer("Exit codes: 0 done, 1 failed (bad file, bad value), 2 bad usage.");

  EvalOptions options;
  bool json = false;
  CLI::App* eval = app.add_subcommand(
      "eval", "Build an index, and measure it beside stock FAISS at a tuned nprobe");
  eval->add_option("BASE", options.base,
                   "Vectors: .fvecs .bvecs .ivecs .fbin .u8bin .i8bin .ibin .npy, or \"demo\"")
      ->required();
  eval->add_option("--queries", options.queries,
                   "Queries; without them, up to 1000 rows of BASE are held out");
  eval->add_option("--index", options.index,
                   "A factory string with APS in it; by default an IVF sized for BASE");
  eval->add_option("--recall", options.recall,
                   "The recall target, in (0, 1]; by default the index's, 0.95");
  eval->add_option("-k", options.k, "Neighbours for each query")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  eval->add_option("--metric", options.metric)
      ->transform(CLI::IsMember({"l2", "ip", "cosine"}, CLI::ignore_case))
      ->capture_default_str();
  eval->add_option("--rows", options.rows, "Use only the first N rows of BASE")
      ->check(CLI::PositiveNumber);
  eval->add_option("--max-queries", options.most_queries, "Use only the first N queries")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  eval->add_flag("--json", json, "Print JSON");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kBadUsage;
  }
  const Json report = evaluate(options);
  std::cout << (json ? report.dump(2) + "\n" : describe_evaluation(report)) << std::flush;
  return std::cout ? 0 : kFailed;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "faiss-aps: " << error.what() << '\n';
    return kFailed;
  }
}
