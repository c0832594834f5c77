// Loads and saves index files, and sums up what they hold.
#include "cli/files/index_file.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <filesystem>

#include "cli/reject.h"
#include "cli/report/progress.h"

namespace faiss_aps::cli {
namespace {

std::string metric_name(const IndexDescription& parts) {
  const faiss::MetricType metric = parts.outer->metric_type;
  if (metric == faiss::METRIC_INNER_PRODUCT) return parts.normalises() ? "cosine" : "ip";
  return metric == faiss::METRIC_L2 ? "l2"
                                    : absl::StrCat("FAISS metric ", static_cast<int>(metric));
}

}  // namespace

IndexPtr load_index(const std::string& path) {
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  if (error || is_directory(status))
    reject("cannot load \"%s\": %s", path, error ? error.message() : "it is a folder");
  const Progress progress("loading");
  try {
    // The flag concerns only lists that are in a file of their own.
    return IndexPtr(faiss_aps::read_index(path.c_str(), faiss::IO_FLAG_READ_ONLY));
  } catch (const std::bad_alloc&) {
    reject("cannot load \"%s\": the lengths in it ask for more memory than there is", path);
  }
}

Json save_index(faiss::Index& index, const Output& output) {
  const size_t bytes =
      output.write([&](faiss::IOWriter& writer) { faiss_aps::write_index(&index, &writer); });
  Json summary = summarise(index);
  summary["file"] = output.path();
  summary["file_bytes"] = bytes;
  return summary;
}

Json summarise(faiss::Index& index) {
  const IndexDescription parts(index);
  Json summary{{"layers", parts.layers},
               {"vectors", index.ntotal},
               {"dimension", index.d},
               {"metric", metric_name(parts)}};
  if (parts.ivf != nullptr) {
    summary["nlist"] = parts.ivf->nlist;
    summary["nprobe"] = parts.ivf->nprobe;
    summary["code_bytes"] = parts.ivf->code_size;
  }
  if (parts.adaptive != nullptr) {
    const Statistics stats = statistics(&index);
    summary["recall_target"] = as_typed(stats.recall_target);
    summary["target_reference"] = stats.reference;
    if (parts.adaptive->links() > 0) summary["links"] = parts.adaptive->links();
    if (stats.ceiling) summary["ceiling"] = as_typed(stats.ceiling->recall);
  }
  return summary;
}

std::string describe_summary(const Json& summary) {
  std::string text =
      absl::StrFormat("%s: %d vectors of dimension %d, %s\n",
                      absl::StrJoin(summary["layers"].get<std::vector<std::string>>(), " > "),
                      summary["vectors"].get<size_t>(), summary["dimension"].get<size_t>(),
                      summary["metric"].get<std::string>());
  if (summary.contains("links"))
    absl::StrAppendFormat(&text, "%d links for each vector\n", summary["links"].get<size_t>());
  if (summary.contains("nlist")) {
    absl::StrAppendFormat(&text, "%d lists, saved nprobe %d, codes of %d bytes\n",
                          summary["nlist"].get<size_t>(), summary["nprobe"].get<size_t>(),
                          summary["code_bytes"].get<size_t>());
  }
  if (summary.contains("recall_target")) {
    absl::StrAppendFormat(&text, "Mean recall target %.4g, against %s\n",
                          summary["recall_target"].get<double>(),
                          summary["target_reference"].get<std::string>());
  }
  if (summary.contains("ceiling")) {
    absl::StrAppendFormat(&text, "It puts the ceiling of its codes at %.3f\n",
                          summary["ceiling"].get<double>());
  }
  return text;
}

std::string describe_saved(const Json& summary) {
  return absl::StrFormat("%sWrote %s, %.1f MB\n", describe_summary(summary),
                         summary["file"].get<std::string>(),
                         summary["file_bytes"].get<double>() / 1e6);
}

void check_dimension(const VectorFile& file, const faiss::Index& index) {
  if (file.columns() != static_cast<size_t>(index.d)) {
    reject("\"%s\" has dimension %d, and the index has %d", file.name(), file.columns(), index.d);
  }
}

}  // namespace faiss_aps::cli
