// Loads and saves index files, and sums up what they hold.
#include "cli/files/index_file.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <faiss/IndexIVFAdditiveQuantizerFastScan.h>
#include <faiss/IndexIVFPQFastScan.h>
#include <faiss/IndexScalarQuantizer.h>

#include <filesystem>
#include <regex>

#include "cli/reject.h"
#include "cli/report/progress.h"

namespace faiss_aps::cli {
namespace {

[[noreturn]] void reject_as_newer(const std::string& path, const std::string& what) {
  reject(
      "cannot load \"%s\": it uses %s, which FAISS %d.%d, the one in this program, does not know. "
      "Build faiss-aps with a FAISS as new as the one that wrote it",
      path, what, FAISS_VERSION_MAJOR, FAISS_VERSION_MINOR);
}

// FAISS names a type by four letters or a number, and says only that it does not know it.
void explain_unknown_type(const std::string& path, const std::string& message) {
  std::smatch found;
  if (std::regex_search(message, found, std::regex(R"(ScalarQuantizer qtype (\d+))")))
    reject_as_newer(path, absl::StrCat("scalar quantizer type ", found.str(1)));
  if (!std::regex_search(message, found, std::regex(R"re(\("(.*)"\))re"))) return;
  const std::string code = found[1];
  if (!std::regex_match(code, std::regex("[A-Za-z][A-Za-z0-9]{3}"))) {
    reject("cannot load \"%s\": it is not a FAISS index, or is damaged. For vectors, use `build`",
           path);
  }
  if (code.starts_with("IB"))
    reject("cannot load \"%s\": it is a binary index, and only those of floats are read", path);
  if (code.starts_with("I") || code.starts_with("il") ||
      message.find("fourcc") != std::string::npos)
    reject_as_newer(path, absl::StrCat("the type \"", code, "\""));
}

// An older FAISS would find out inside a parallel region, where an exception ends the program.
void check_scalar_quantizer(const std::string& path, const faiss::Index* index) {
  const auto* ivf = dynamic_cast<const faiss::IndexIVFScalarQuantizer*>(index);
  const auto* flat = dynamic_cast<const faiss::IndexScalarQuantizer*>(index);
  if ((ivf == nullptr && flat == nullptr) || !index->is_trained) return;
  const faiss::ScalarQuantizer& sq = ivf != nullptr ? ivf->sq : flat->sq;
  try {
    delete sq.select_quantizer();
  } catch (const faiss::FaissException&) {
    reject_as_newer(path, absl::StrCat("scalar quantizer type ", static_cast<int>(sq.qtype)));
  }
}

// FAISS 1.10 leaves this pointer null on loading, and follows it when decoding.
void link_fine_quantizer(faiss::IndexIVF* ivf) {
  if (auto* pq = dynamic_cast<faiss::IndexIVFPQFastScan*>(ivf)) pq->fine_quantizer = &pq->pq;
  if (auto* aq = dynamic_cast<faiss::IndexIVFAdditiveQuantizerFastScan*>(ivf))
    aq->fine_quantizer = aq->aq;
}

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
  IndexPtr index;
  try {
    // The flag concerns only lists that are in a file of their own.
    index.reset(faiss_aps::read_index(path.c_str(), faiss::IO_FLAG_READ_ONLY));
  } catch (const faiss::FaissException& failure) {
    explain_unknown_type(path, failure.what());
    throw;
  } catch (const std::bad_alloc&) {
    reject("cannot load \"%s\": it is damaged, or needs more memory than there is", path);
  }
  const IndexDescription parts(*index);
  check_scalar_quantizer(path, parts.ivf != nullptr ? parts.ivf : parts.leaf);
  if (parts.refine != nullptr) check_scalar_quantizer(path, parts.refine->refine_index);
  link_fine_quantizer(parts.ivf);
  // An IndexIVFIndependentQuantizer does not count what is added to it.
  if (parts.ivf != nullptr && index->ntotal == 0) index->ntotal = parts.ivf->ntotal;
  return index;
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
