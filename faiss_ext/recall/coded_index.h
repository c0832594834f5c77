// An index with lossy codes, as its standing queries see it.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <optional>
#include <span>
#include <vector>

#include "faiss_ext/recall/prober.h"
#include "faiss_ext/store/list_store.h"

namespace faiss_aps {

inline boost::unordered_flat_map<faiss::idx_t, Position> locate(const ListStore& store,
                                                                std::span<const faiss::idx_t> ids) {
  boost::unordered_flat_map<faiss::idx_t, Position> places;
  for (const Position position : store.find(faiss::IDSelectorBatch(ids.size(), ids.data())))
    places.emplace(store.id_at(position), position);
  return places;
}

struct CodedIndex {
  const ListStore& store;
  Prober& prober;
  probe::Controller& controller;

  /// The best `count` by their codes, best first, as a scan of all lists would find them.
  std::vector<std::pair<float, Position>> nearest(const float* query, size_t count,
                                                  std::optional<Position> left_out = {}) const {
    std::vector<std::pair<float, Position>> found;
    const probe::GroundTruth all =
        prober.ground_truth(controller.model(), query, probe::ground_truth_depth({count}),
                            probe::GroundTruthRule::kNear, left_out);
    for (const probe::Neighbour& answer : all.answers({count}))
      found.emplace_back(answer.distance, answer.position);
    return found;
  }
};

}  // namespace faiss_aps
