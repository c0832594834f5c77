// From what the user asked for to an index, for the commands that make or tune one.
#pragma once

#include <string>

#include "cli/commands/options.h"
#include "cli/files/vector_file.h"
#include "cli/index_description.h"

namespace faiss_aps::cli {

/// About sqrt(n) to 2 sqrt(n), with enough vectors in each list for k-means.
size_t usual_lists(size_t n);

/// Fills in what was not given. `base` is null for data that no file holds.
BuildOptions with_defaults(BuildOptions options, size_t n, const VectorFile* base);

/// Untrained. For cosine it normalises what it is given, so that a saved file does too.
IndexPtr make_index(const BuildOptions& options, size_t d);

/// The rows get `ids`, or if that is null their numbers, which follow those in the index.
void add_rows(faiss::Index& index, const Vectors& rows, const idx_t* ids = nullptr);

/// One id for each row of `base`, or none if `name` is empty.
std::vector<idx_t> read_ids(const std::string& name, const Rows& rows, const VectorFile& base);

/// The file of queries: the one named, or else the base if that has its own. Empty if neither.
std::string queries_for(const Rows& base, const Rows& queries);

/// Up to `max_count` rows, drawn evenly at random from the whole file. Every row is checked.
Vectors sample_rows(const VectorFile& file, size_t max_count);

/// As many of the queries as calibration can use. No rows if no file is named.
Vectors sample_queries(const Rows& queries, const faiss::Index& index);

void link(Adaptive& index, size_t count);

/// Does nothing without queries.
void calibrate_on(faiss::Index& index, const Vectors& queries);

/// Sets the target, and lifts any floor that a saved nprobe put under it.
void retarget(faiss::Index& index, float recall);

}  // namespace faiss_aps::cli
