#include "tests/support.h"

#include <faiss/utils/distances.h>

#include <cstdlib>
#include <fstream>

namespace faiss_aps::test {

Data mixture(size_t n, size_t d, size_t queries) {
  const Mixture source(d);
  return {source.draw(n, 1), source.draw(queries, 2)};
}

IndexPtr build(const Data& data, const std::string& description) {
  IndexPtr index(faiss_aps::index_factory(data.base.d(), description.c_str(), data.metric));
  index->train(data.base.n(), data.base[0]);
  if (description.starts_with("IDMap")) {
    index->add_with_ids(data.base.n(), data.base[0], ids_from(0, data.base.rows).data());
  } else {
    index->add(data.base.n(), data.base[0]);
  }
  return index;
}

Adaptive& adaptive(const IndexPtr& index) { return *find_adaptive(index.get()).at(0); }

double Answer::mean_vectors_read() const {
  double sum = 0;
  for (const QueryStats& query : stats) sum += static_cast<double>(query.vectors_read);
  return sum / static_cast<double>(stats.size());
}

Answer search(const faiss::Index& index, const Vectors& queries, size_t k,
              const faiss::SearchParameters* params) {
  Answer answer{{queries.rows, k}, {queries.rows, k}};
  index.search(queries.n(), queries[0], static_cast<idx_t>(k), answer.distances[0],
               answer.labels[0], params);
  return answer;
}

Answer search(const faiss::Index& index, const Vectors& queries, size_t k,
              SearchParametersAPS params) {
  std::vector<QueryStats> stats(queries.rows);
  params.stats = stats.data();
  Answer answer = search(index, queries, k, &params);
  answer.stats = std::move(stats);
  return answer;
}

SearchParametersAPS at(float target, faiss::IDSelector* selector) {
  SearchParametersAPS params;
  params.recall_target = target;
  params.sel = selector;
  return params;
}

void warm(const faiss::Index& index, const Vectors& queries, size_t k,
          const SearchParametersAPS& params) {
  for (size_t left = 1000; left > 0; left -= std::min(left, queries.rows))
    search(index, queries.slice(0, std::min(left, queries.rows)), k, params);
}

std::vector<double> warm_recalls(const faiss::Index& index, const Vectors& queries,
                                 const Truth& truth, size_t k, const SearchParametersAPS& params) {
  warm(index, queries, k, params);
  return truth.recalls(search(index, queries, k, params).labels);
}

testing::AssertionResult reaches(const std::vector<double>& recalls, double target) {
  // 0.989, since 0.99F is not quite 0.99.
  const double least = target - (target < 0.989 ? 0.01 : 0.005);
  return testing::AssertionResult(cli::mean(recalls) >= least)
         << "recall " << cli::mean(recalls) << " at target " << target << ", on " << recalls.size()
         << " queries";
}

testing::AssertionResult keeps_promise(const std::vector<double>& recalls, double target) {
  if (cli::mean(recalls) <= target + 0.03) return reaches(recalls, target);
  return testing::AssertionFailure() << "recall " << cli::mean(recalls) << " overshoots " << target;
}

std::vector<double> filtered_recalls(const Data& data, const faiss::IDSelector& selector,
                                     const Labels& found) {
  Vectors kept(0, data.base.columns);
  std::vector<idx_t> place(data.base.rows, -1);
  for (idx_t row = 0; row < data.base.n(); ++row) {
    if (!selector.is_member(row)) continue;
    place[row] = static_cast<idx_t>(kept.rows++);
    kept.values.insert(kept.values.end(), data.base[row], data.base[row + 1]);
  }
  Labels renamed = found;
  for (size_t i = 0; i < renamed.values.size(); ++i) {
    idx_t& label = renamed.values[i];
    if (label >= 0) label = place[label];
    if ((label >= 0) == (i % found.columns < kept.rows)) continue;
    ADD_FAILURE() << "result " << i << " is " << found.values[i] << ", with " << kept.rows
                  << " matches";
    break;
  }
  return Truth(kept, data.queries, data.metric, found.columns).recalls(renamed);
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return "";
}

std::vector<idx_t> ids_from(idx_t first, size_t count, idx_t step) {
  std::vector<idx_t> ids(count);
  for (size_t i = 0; i < count; ++i) ids[i] = first + step * static_cast<idx_t>(i);
  return ids;
}

void normalise(Vectors& rows) { faiss::fvec_renorm_L2(rows.columns, rows.rows, rows[0]); }

std::vector<uint8_t> saved(const faiss::Index& index) {
  faiss::VectorIOWriter writer;
  faiss_aps::write_index(&index, &writer);
  return writer.data;
}

IndexPtr loaded(std::vector<uint8_t> bytes) {
  faiss::VectorIOReader reader;
  reader.data = std::move(bytes);
  return IndexPtr(faiss_aps::read_index(&reader));
}

TempFolder::TempFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "faiss-aps-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

TempFolder::~TempFolder() { std::filesystem::remove_all(path_); }

std::string TempFolder::write(const std::string& name, std::string_view bytes) const {
  std::ofstream(path_ / name, std::ios::binary) << bytes;
  return path_ / name;
}

}  // namespace faiss_aps::test
