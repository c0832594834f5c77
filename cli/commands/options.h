// What the commands are told. Options that several take are grouped. An empty name was not given.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace faiss_aps::cli {

/// In place of a path, this names seeded synthetic data for `eval`.
inline constexpr const char* kDemoData = "demo";

/// A file of vectors, or its first rows.
struct Rows {
  std::string file;
  std::optional<size_t> max_rows;
};

/// Which index to build, for `build` and `eval`.
struct BuildOptions {
  std::string index;   ///< a factory string; if empty, an IVF sized for the base
  std::string metric;  ///< if empty, the file's or else L2
  std::optional<float> recall;
};

/// The options of `eval`.
struct EvalOptions {
  Rows base;
  Rows queries{.max_rows = 10'000};
  BuildOptions build;
  size_t k = 10;
};

/// The options of `build`.
struct BuildCommandOptions {
  Rows base;
  std::string ids;
  Rows queries;
  BuildOptions build;
  std::string output;
  bool force = false;
};

/// The options of `search`.
struct SearchOptions {
  std::string index;
  Rows queries;
  size_t k = 10;
  std::optional<float> recall;
  std::optional<size_t> nprobe;
  bool calibrate = false;
  std::string label;
  std::string truth;
  std::string output;
  std::string distances;
  bool force = false;
};

/// The options of `inspect`.
struct InspectOptions {
  std::string index;
  Rows base;
  std::string ids;
  bool normalise = false;
  Rows queries{.max_rows = 500};  ///< enough for a standard error of about 0.01
  size_t k = 10;
  std::optional<float> recall;
};

/// The options of `upgrade` and `maintain`.
struct RewriteOptions {
  std::string index;
  Rows queries;
  std::optional<float> recall;
  std::string output;
  bool force = false;
  bool in_place = false;
  std::optional<size_t> links;
  std::optional<double> seconds;
  bool dry_run = false;
};

}  // namespace faiss_aps::cli
