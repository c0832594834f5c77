// Loads, saves and sums up index files.
#pragma once

#include <string>

#include "cli/files/output.h"
#include "cli/files/vector_file.h"
#include "cli/index_description.h"
#include "cli/report/report.h"

namespace faiss_aps::cli {

/// Stock or ours. On-disk lists are opened read-only.
IndexPtr load_index(const std::string& path);

/// Returns summarise(), with the file's name and size.
Json save_index(faiss::Index& index, const Output& output);

/// What the index is: its layers, size, metric, lists and target.
Json summarise(faiss::Index& index);
std::string describe_summary(const Json& summary);

/// For what save_index() gave.
std::string describe_saved(const Json& summary);

/// Refuses vectors of another dimension than the index's.
void check_dimension(const VectorFile& file, const faiss::Index& index);

}  // namespace faiss_aps::cli
