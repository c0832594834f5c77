// faiss-aps build: trains on a sample, then adds the file in batches, so that memory holds little
// more than the index.
#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/commands/setup.h"
#include "cli/files/index_file.h"
#include "cli/reject.h"
#include "cli/report/progress.h"

namespace faiss_aps::cli {
namespace {

// Small batches would each touch every list, and pass more of the sizes that call for calibration.
constexpr size_t kBlocksPerBatch = 16;

size_t training_rows(const IndexDescription& parts, const VectorFile& base) {
  constexpr size_t kMaxPerList = 256;   // FAISS's k-means uses no more
  constexpr size_t kMinPerList = 64;    // fewer give worse lists
  constexpr size_t kForCodes = 65'536;  // the most that an 8-bit codebook uses
  constexpr size_t kBytes = size_t{1} << 30;
  const bool chooses_lists = parts.ivf == nullptr || parts.ivf->nlist == 1;
  const size_t lists = chooses_lists ? usual_lists(base.rows()) : parts.ivf->nlist;
  return std::max(kForCodes, std::clamp(kBytes / sizeof(float) / base.columns(),
                                        kMinPerList * lists, kMaxPerList * lists));
}

void train(const IndexDescription& parts, const VectorFile& base) {
  const Vectors sample = sample_rows(base, training_rows(parts, base));
  const Progress progress("training");
  parts.outer->train(sample.n(), sample[0]);
}

// Returns the number of batches.
size_t add_all(faiss::Index& index, const VectorFile& base, const std::vector<idx_t>& ids) {
  const Progress progress("adding");
  const size_t step = kBlocksPerBatch * rows_per_block(base.columns());
  size_t batches = 0;
  for (size_t first = 0; first < base.rows(); first += step, ++batches) {
    progress(first, base.rows());
    add_rows(index, base.read<float>(first, step), ids.empty() ? nullptr : &ids[first]);
  }
  return batches;
}

}  // namespace

Json build(const BuildCommandOptions& options) {
  const Output output(options.output, {options.base.file, options.ids, options.queries.file},
                      options.force);
  const VectorFile base(options.base.file, Part::base, options.base.max_rows);
  const std::vector<idx_t> ids = read_ids(options.ids, options.base, base);
  const BuildOptions chosen = with_defaults(options.build, base.rows(), &base);
  const IndexPtr index = make_index(chosen, base.columns());
  const IndexDescription parts(*index);
  if (!ids.empty() && parts.id_maps.empty() && (parts.ivf == nullptr || parts.refine != nullptr))
    reject("\"%s\" takes no --ids: start it with \"IDMap,\"", chosen.index);
  if (!options.queries.file.empty() && parts.adaptive == nullptr)
    reject("\"%s\" has no recall target to calibrate on --queries: add \",APS\"", chosen.index);
  const Vectors queries = sample_queries(options.queries, *index);

  // Links are best made once all vectors are there.
  const size_t links = parts.adaptive != nullptr ? parts.adaptive->links() : 0;
  if (links > 0) parts.adaptive->set_links(0);

  const double spent = seconds([&] {
    train(parts, base);
    const size_t batches = add_all(*index, base, ids);
    if (parts.maintained != nullptr) {
      const Progress progress("maintaining");
      maintain(index.get());
    } else if (parts.adaptive != nullptr && batches > 1 && queries.rows == 0) {
      // The last calibration may have seen only the start of the file, which may be sorted.
      const Progress progress("calibrating");
      parts.adaptive->resync();
    }
    if (links > 0) link(*parts.adaptive, links);
    calibrate_on(*index, queries);
  });
  // Only now is the ceiling known. A file whose first search would fail is not written.
  if (parts.adaptive != nullptr && parts.adaptive->recall_target != kAutomaticTarget)
    set_recall_target(index.get(), parts.adaptive->recall_target);
  return {{"factory", chosen.index}, {"seconds", spent}, {"index", save_index(*index, output)}};
}

std::string describe_build(const Json& report) {
  return absl::StrFormat("Built %s in %.1f s\n%s", report["factory"].get<std::string>(),
                         report["seconds"].get<double>(), describe_saved(report["index"]));
}

}  // namespace faiss_aps::cli
