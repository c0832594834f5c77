// Finds the exact answers to an evaluation's queries, and scores the index against them.
#include "cli/evaluation/evaluation.h"

#include <algorithm>
#include <span>
#include <utility>

#include "cli/report/progress.h"

namespace faiss_aps::cli {
namespace {

template <class T, class Label>
void leave_out(std::vector<T>& results, idx_t own, Label label) {
  const auto found = std::ranges::find(results, own, label);
  if (found != results.end()) results.erase(found);
}

}  // namespace

Evaluation::Evaluation(const IndexUnderTest& tested, Vectors queries, size_t max_count, size_t k)
    : tested_(tested), queries_(std::move(queries)) {
  const Progress progress("finding exact neighbours");
  if (queries_.rows == 0) {
    own_ = tested.label_map.sample(max_count);
    queries_ = tested.reference->fetch(own_);
  }
  routed_ = tested.parts.transformed(queries_);
  const size_t vectors = tested.label_map.entries().size();
  const size_t selves = own_.empty() ? 0 : 1;
  k_ = std::min(k, vectors - selves);
  ExactSearch search(queries_, tested.parts.outer->metric_type, k_ + selves);
  size_t done = 0;
  tested.reference->scan([&](const Vectors& block, std::span<const idx_t> labels) {
    search.add(block, labels);
    progress(done += block.rows, vectors);
  });
  for (size_t query = 0; query < size(); ++query) {
    std::vector<Neighbour>& answer = answers_.emplace_back(search.nearest(query));
    if (!own_.empty()) leave_out(answer, own_[query], &Neighbour::id);
    k_ = std::min(k_, answer.size());
  }
  for (std::vector<Neighbour>& answer : answers_) answer.resize(k_);
}

std::vector<double> Evaluation::recalls() const {
  const faiss::Index& index = *tested_.parts.outer;
  Labels found(size(), k_ + (own_.empty() ? 0 : 1));
  index.assign(queries_.n(), queries_[0], found[0], found.d());
  std::vector<double> shares(size());
  std::vector<idx_t> others;  // results that count only if they tie
  std::vector<size_t> queries_of_others;
  for (size_t query = 0; query < size(); ++query) {
    std::vector<idx_t> labels(found[query], found[query + 1]);
    if (!own_.empty()) leave_out(labels, own_[query], std::identity());
    for (const idx_t label : std::span(labels).first(k_)) {
      if (std::ranges::count(answers_[query], label, &Neighbour::id) > 0) {
        ++shares[query];
      } else if (!tested_.label_map.find(label).empty()) {
        others.push_back(label);
        queries_of_others.push_back(query);
      }
    }
  }
  const size_t step = rows_per_block(queries_.columns);
  for (size_t first = 0; first < others.size(); first += step) {
    const Vectors rows = tested_.reference->fetch(
        std::span(others).subspan(first, std::min(step, others.size() - first)));
    for (size_t i = 0; i < rows.rows; ++i) {
      const size_t query = queries_of_others[first + i];
      const double distance =
          exact_distance(index.metric_type, queries_[query], rows[i], rows.columns);
      if (is_as_near(distance, answers_[query].back().distance)) ++shares[query];
    }
  }
  for (double& share : shares) share = std::min(1.0, share / static_cast<double>(k_));
  return shares;
}

Evaluation::Coverage Evaluation::coverage(size_t nprobe) const {
  Labels lists(size(), nprobe);
  tested_.parts.quantizer->assign(routed_.n(), routed_[0], lists[0], lists.d());
  Coverage coverage;
  for (size_t query = 0; query < size(); ++query) {
    const std::span probed(lists[query], nprobe);
    std::ranges::sort(probed);
    for (const idx_t list : probed) {
      if (list >= 0) coverage.vectors += tested_.parts.ivf->invlists->list_size(list);
    }
    coverage.neighbours += std::ranges::count_if(answers_[query], [&](const Neighbour& neighbour) {
      return std::ranges::any_of(tested_.label_map.find(neighbour.id), [&](const auto& entry) {
        return std::ranges::binary_search(probed, idx_t{entry.list});
      });
    });
  }
  return {coverage.neighbours / (size() * k_), coverage.vectors / size()};
}

}  // namespace faiss_aps::cli
