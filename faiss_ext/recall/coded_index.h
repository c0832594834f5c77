// An index with lossy codes, as its standing queries see it.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <optional>
#include <span>
#include <vector>

#include "faiss_ext/searcher.h"

namespace faiss_aps {

struct CodedIndex {
  const ListStore& store;
  SearcherPool& searchers;
  const Originals* originals;  ///< may be null
  Steering& steering;

  /// The best `count` by their codes, best first, as a scan of all lists would find them.
  std::vector<std::pair<float, Position>> nearest(const float* query, size_t count,
                                                  std::optional<Position> left_out = {}) const {
    std::vector<std::pair<float, Position>> found;
    searchers.lend([&](Searcher& searcher) {
      const probe::Survey all = searcher.survey(steering, query, probe::survey_depth({count}),
                                                probe::SurveyRule::kNear, {.left_out = left_out});
      for (const probe::Neighbour& answer : all.answers({count}))
        found.emplace_back(answer.key, Position{all.cells[answer.rank].list, answer.offset});
    });
    return found;
  }

  boost::unordered_flat_map<faiss::idx_t, Position> locate(
      std::span<const faiss::idx_t> ids) const {
    boost::unordered_flat_map<faiss::idx_t, Position> places;
    for (const Position position : store.find(faiss::IDSelectorBatch(ids.size(), ids.data())))
      places.emplace(store.id_at(position), position);
    return places;
  }
};

}  // namespace faiss_aps
