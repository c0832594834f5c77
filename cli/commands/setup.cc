// Makes, fills and calibrates an index as the options ask.
#include "cli/commands/setup.h"
#include "api/upgrade.h"

#include <absl/strings/str_cat.h>
#include <faiss/IndexPreTransform.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "cli/files/index_file.h"
#include "cli/reject.h"
#include "cli/report/progress.h"
#include "cli/sample.h"

namespace faiss_aps::cli {

size_t usual_lists(size_t n) {
  constexpr size_t kMinPerList = 39;  // FAISS warns below this
  const size_t lists = std::bit_ceil(static_cast<size_t>(std::sqrt(n)));
  return std::max<size_t>(1, std::min(lists, n / kMinPerList));
}

BuildOptions with_defaults(BuildOptions options, size_t n, const VectorFile* base) {
  // On fewer or shorter vectors than embeddings usually are, lists are as quick as links.
  constexpr size_t kMinLinkedRows = 100'000;
  constexpr size_t kMinLinkedColumns = 256;
  const bool links = n >= kMinLinkedRows && base != nullptr && base->columns() >= kMinLinkedColumns;
  if (options.index.empty())
    options.index = absl::StrCat("IVF", usual_lists(n), ",APS", links ? ",Links" : "");
  if (options.metric.empty())
    options.metric = base != nullptr ? base->metric().value_or("l2") : "l2";
  return options;
}

IndexPtr make_index(const BuildOptions& options, size_t d) {
  IndexPtr index;
  try {
    index.reset(
        index_factory(static_cast<int>(d), options.index.c_str(),
                      options.metric == "l2" ? faiss::METRIC_L2 : faiss::METRIC_INNER_PRODUCT));
  } catch (const faiss::FaissException& error) {
    reject("cannot make the index \"%s\" for dimension %d: %s", options.index, d, error.what());
  }
  if (options.recall) {
    if (find_adaptive(index.get()).empty())
      reject("\"%s\" takes no --recall: add \",APS\", or start it with \"Maintain,\"",
             options.index);
    set_recall_target(index.get(), *options.recall);
  }
  if (options.metric != "cosine" || IndexDescription(*index).normalises()) return index;
  // The factory's own L2norm would go inside any refinement, which would then rank by dot product.
  auto cosine = std::make_unique<faiss::IndexPreTransform>(index.release());
  cosine->own_fields = true;
  cosine->prepend_transform(new faiss::NormalizationTransform(cosine->d));
  index = std::move(cosine);
  adapt_wrappers(index);
  return index;
}

void add_rows(faiss::Index& index, const Vectors& rows, const idx_t* ids) {
  std::vector<idx_t> numbers;
  if (ids == nullptr && !IndexDescription(index).id_maps.empty()) {
    numbers.resize(rows.rows);
    std::iota(numbers.begin(), numbers.end(), index.ntotal);
    ids = numbers.data();
  }
  ids != nullptr ? index.add_with_ids(rows.n(), rows[0], ids) : index.add(rows.n(), rows[0]);
}

std::vector<idx_t> read_ids(const std::string& name, const Rows& rows, const VectorFile& base) {
  if (name.empty()) return {};
  std::vector<idx_t> ids = VectorFile(name, Part::ids, rows.max_rows).read<idx_t>().values;
  if (ids.size() != base.rows())
    reject("\"%s\" has %d ids, and \"%s\" has %d rows", name, ids.size(), base.name(), base.rows());
  if (const auto bad = std::ranges::find_if(ids, [](idx_t id) { return id < 0; }); bad != ids.end())
    reject("row %d of \"%s\" is not an id from 0 to 2^63 - 1", bad - ids.begin(), name);
  return ids;
}

std::string queries_for(const Rows& base, const Rows& queries) {
  return queries.file.empty() && is_data_set(base.file) ? base.file : queries.file;
}

Vectors sample_rows(const VectorFile& file, size_t max_count) {
  const Progress progress("reading");
  const std::vector<size_t> chosen = sample_numbers(file.rows(), max_count);
  Vectors sample(chosen.size(), file.columns());
  const size_t step = rows_per_block(file.columns());
  for (size_t first = 0, next = 0; first < file.rows(); first += step) {
    progress(first, file.rows());
    const Vectors block = file.read<float>(first, step);
    for (; next < chosen.size() && chosen[next] < first + block.rows; ++next)
      std::copy_n(block[chosen[next] - first], block.columns, sample[next]);
  }
  return sample;
}

Vectors sample_queries(const Rows& queries, const faiss::Index& index) {
  constexpr size_t kEnough = 1000;  // see Adaptive::calibrate()
  if (queries.file.empty()) return {};
  const VectorFile file(queries.file, Part::queries, queries.max_rows);
  check_dimension(file, index);
  return sample_rows(file, kEnough);
}

void link(Adaptive& index, size_t count) {
  const Progress progress("linking");
  index.set_links(count);
}

void calibrate_on(faiss::Index& index, const Vectors& queries) {
  if (queries.rows == 0) return;
  const Progress progress("calibrating on the queries");
  calibrate(&index, queries.n(), queries[0]);
}

void retarget(faiss::Index& index, float recall) {
  for (const Adaptive* part : find_adaptive(&index)) part->ivf().nprobe = 1;
  set_recall_target(&index, recall);
}

}  // namespace faiss_aps::cli
