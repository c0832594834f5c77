// Declares the commands and their options to the parser, with their help.
#include "cli/arguments.h"

#include <absl/strings/numbers.h>

#include <CLI/CLI.hpp>

namespace faiss_aps::cli {
namespace {

constexpr const char* kFormats =
    "Vectors are read from .fvecs .bvecs .ivecs .fbin .u8bin .i8bin .ibin .npy .hdf5 and .h5.\n"
    "In an HDF5 file, FILE:DATASET names a dataset other than ann-benchmarks' own.\n";
constexpr const char* kExitCodes =
    "Exit codes: 0 done, 1 failed, 2 bad usage, 3 `inspect --check` fell short.";

CLI::Range count_up_to(int64_t max = INT64_MAX) { return {int64_t{1}, max, ""}; }

// CLI11's ranges let NaN through.
CLI::Validator above_zero_up_to(double max, const std::string& what) {
  const auto check = [=](const std::string& text) {
    double value = 0;
    const bool valid = absl::SimpleAtod(text, &value) && value > 0 && value <= max;
    return valid ? "" : text + " is not " + what;
  };
  return {check, ""};
}

void add_recall(CLI::App& app, std::optional<float>& recall, const std::string& help) {
  app.add_option("--recall", recall, help)
      ->check(above_zero_up_to(1, "a recall in (0, 1]: for 95%, write 0.95"))
      ->option_text("R");
}

void add_k(CLI::App& app, size_t& k) {
  constexpr int kMax = 1 << 20;
  app.add_option("-k", k, "Neighbours for each query (default: 10)")
      ->check(count_up_to(kMax))
      ->option_text("K");
}

CLI::Option* add_file(CLI::App& app, const std::string& name, std::string& path,
                      const std::string& help) {
  // An unset shell variable must not pass for an option that was left out.
  const auto check = [](const std::string& text) {
    return text.empty() ? "the name is empty" : "";
  };
  return app.add_option(name, path, help)->check(CLI::Validator(check, ""))->option_text("FILE");
}

void add_base(CLI::App& app, const std::string& name, Rows& base, const std::string& help) {
  CLI::Option* file = add_file(app, name, base.file, help)->required(name[0] != '-');
  app.add_option("--rows", base.max_rows, "Use only the first N rows of the base")
      ->check(count_up_to())
      ->needs(file)
      ->option_text("N");
}

void add_queries(CLI::App& app, const std::string& name, Rows& queries, const std::string& help) {
  add_file(app, name, queries.file, help)->required(name[0] != '-');
  const std::string usual = queries.max_rows ? std::to_string(*queries.max_rows) : "all";
  app.add_option("--max-queries", queries.max_rows,
                 "Use only the first N queries (default: " + usual + ")")
      ->check(count_up_to())
      ->option_text("N");
}

void add_build_options(CLI::App& app, BuildOptions& build) {
  app.add_option("--index", build.index,
                 "A factory string, as IVF4096,APS or IVF4096,PQ32,APS,Rerank or Maintain,IVF,APS "
                 "(default: IVF<about sqrt(n)>,APS, with Links for 100,000 rows of 256 numbers "
                 "or more)")
      ->option_text("STRING");
  app.add_option("--metric", build.metric, "l2, ip or cosine (default: an HDF5 file's own, or l2)")
      ->transform(CLI::IsMember({"l2", "ip", "cosine"}, CLI::ignore_case))
      ->option_text("NAME");
  add_recall(app, build.recall, "The mean recall to aim at, in (0, 1] (default: 0.95)");
}

void add_force(CLI::App& app, bool& force) {
  app.add_flag("-f,--force", force, "Replace an output that exists. An input is never replaced");
}

void add_inspect(CLI::App& app, InspectOptions& options, bool& check) {
  add_file(app, "INDEX", options.index, "Any FAISS IVF index, stock or ours")->required();
  add_base(app, "--base", options.base, "The original vectors, to measure what compression loses");
  add_file(app, "--ids", options.ids, "The id of each row of the base (default: its number)")
      ->needs("--base");
  app.add_flag("--normalise,--normalize", options.normalise,
               "The index was given these vectors scaled to unit length");
  add_queries(app, "--queries", options.queries, "Real queries (default: stored vectors)");
  add_k(app, options.k);
  add_recall(app, options.recall, "The recall wanted (default: the index's target, or 0.95)");
  app.add_flag("--check", check, "Exit with 3 unless that recall is measured to be met");
}

void add_build(CLI::App& app, BuildCommandOptions& options) {
  add_base(app, "BASE", options.base, "The vectors");
  add_file(app, "-o,--output", options.output, "The index to write (required)")->required();
  add_force(app, options.force);
  add_build_options(app, options.build);
  add_file(app, "--ids", options.ids, "An id for each row (default: its number, from 0)");
  add_queries(app, "--queries", options.queries, "Sample queries to calibrate on");
}

void add_search(CLI::App& app, SearchOptions& options) {
  add_file(app, "INDEX", options.index, "Any FAISS index of floats")->required();
  add_queries(app, "QUERIES", options.queries, "The queries");
  add_k(app, options.k);
  add_recall(app, options.recall, "The mean recall to aim at (default: the index's target)");
  app.add_flag("--calibrate", options.calibrate, "First calibrate on a sample of the queries");
  app.add_option("--label", options.label, "Use the audits that the index has saved for this label")
      ->option_text("NAME");
  app.add_option("--nprobe", options.nprobe, "Search as stock FAISS does, with N lists")
      ->check(count_up_to())
      ->excludes("--recall", "--calibrate", "--label")
      ->option_text("N");
  add_file(app, "-o,--output", options.output, "Write the ids to a .npy, .ivecs or .ibin");
  add_file(app, "--distances", options.distances, "Write distances to a .npy, .fvecs or .fbin");
  add_force(app, options.force);
  add_file(app, "--truth", options.truth, "Report the recall against these exact neighbours");
}

// Returns the choices of where to write, one of which must be made.
CLI::App& add_rewrite(CLI::App& app, RewriteOptions& options, const std::string& queries_help) {
  add_file(app, "INDEX", options.index, "An IVF index, stock or ours")->required();
  add_recall(app, options.recall,
             "The mean recall to aim at. Without it, a saved nprobe stays as a floor");
  add_queries(app, "--queries", options.queries, queries_help);
  add_force(app, options.force);
  CLI::App& where = *app.add_option_group("OUTPUT")->require_option(1);
  add_file(where, "-o,--output", options.output, "The index to write");
  where.add_flag("--in-place", options.in_place, "Replace INDEX, atomically");
  return where;
}

void add_upgrade(CLI::App& app, RewriteOptions& options) {
  add_rewrite(app, options, "Sample queries to calibrate on");
  app.add_option(
         "--links", options.links,
         "Link each vector to N neighbours, for faster searches: 32 is usual, and 0 is none")
      ->check(CLI::NonNegativeNumber)
      ->option_text("N");
}

void add_maintain(CLI::App& app, RewriteOptions& options) {
  add_rewrite(app, options, "Sample queries, to shape the lists for and to calibrate on")
      .add_flag("--dry-run", options.dry_run, "Plan one round, and write nothing");
  app.add_option("--seconds", options.seconds, "Begin no new round after this long")
      ->check(above_zero_up_to(INT32_MAX, "a positive number of seconds"))
      ->option_text("S");
}

void add_eval(CLI::App& app, EvalOptions& options) {
  add_base(app, "BASE", options.base, "The vectors, or \"demo\" for synthetic ones");
  add_queries(app, "--queries", options.queries,
              "Queries (default: an HDF5 file's own, or up to 1000 rows held out of BASE)");
  add_build_options(app, options.build);
  add_k(app, options.k);
}

}  // namespace

Arguments parse_arguments(int argc, char** argv) {
  Arguments given;
  CLI::App app("IVF search at a recall target.", "faiss-aps");
  app.set_version_flag("--version", FAISS_APS_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->enable_footer_formatting(false);
  app.footer(std::string("For a command's options: faiss-aps COMMAND --help\n") + kExitCodes);
  const auto add = [&](Command command, const char* name, const char* purpose,
                       const std::string& example) -> CLI::App& {
    CLI::App& sub = *app.add_subcommand(name, purpose);
    sub.footer("Example: faiss-aps " + (name + (" " + example)) + "\n\n" + kFormats + kExitCodes);
    sub.callback([&given, command] { given.command = command; });
    return sub;
  };
  add_inspect(add(Command::inspect, "inspect",
                  "Measure the recall of an IVF index, and name the cause of any loss",
                  "old.faiss --base vectors.npy"),
              given.inspect, given.check);
  add_build(add(Command::build, "build", "Make an index from a file of vectors",
                "vectors.npy -o index.faiss --metric cosine --recall 0.9"),
            given.build);
  add_search(add(Command::search, "search",
                 "Answer a file of queries: to files, or as query, rank, id and distance",
                 "index.faiss queries.npy -k 100 -o ids.npy"),
             given.search);
  add_upgrade(
      add(Command::upgrade, "upgrade", "Give an IVF index a recall target, with no retraining",
          "old.faiss -o new.faiss --recall 0.95"),
      given.rewrite);
  add_maintain(add(Command::maintain, "maintain", "Split, merge and refine an IVF index's lists",
                   "index.faiss --in-place"),
               given.rewrite);
  add_eval(add(Command::eval, "eval",
               "Build an index, and measure it beside stock FAISS at a tuned nprobe",
               "glove-100-angular.hdf5 --recall 0.9"),
           given.eval);
  for (CLI::App* sub : app.get_subcommands({})) {
    constexpr int kMaxThreads = 1024;
    sub->add_flag("--json", given.json, "Print the report, or the failure, as JSON");
    sub->add_option("--threads", given.threads, "The most threads to use (default: all cores)")
        ->check(count_up_to(kMaxThreads))
        ->option_text("N");
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return {.exit_code = app.exit(error) == 0 ? 0 : kBadUsage};
  }
  if (given.command != Command::none) return given;
  std::cerr << app.help();
  return {.exit_code = kBadUsage};
}

}  // namespace faiss_aps::cli
