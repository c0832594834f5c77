// A query's nearest vectors by id, kept current as vectors come and go.
#pragma once

#include <faiss/MetricType.h>

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "faiss_ext/probe/results.h"
#include "faiss_ext/store/filter.h"

namespace faiss_aps {

struct Neighbours {
  size_t depth = 0;                  ///< the most that it keeps
  float horizon = probe::kInfinity;  ///< it holds each live vector offered with a smaller distance
  std::vector<float> distances;      ///< ascending
  std::vector<faiss::idx_t> ids;

  void offer(float distance, faiss::idx_t id) {
    if (!(distance < horizon)) return;
    distances.reserve(depth + 1);
    ids.reserve(depth + 1);
    // From the back, since offers come nearly in order, or from near the horizon.
    size_t at = distances.size();
    distances.push_back(distance);
    ids.push_back(id);
    for (; at > 0 && distances[at - 1] > distance; --at) {
      distances[at] = distances[at - 1];
      ids[at] = ids[at - 1];
    }
    distances[at] = distance;
    ids[at] = id;
    if (distances.size() <= depth) return;
    horizon = distances.back();
    distances.pop_back();
    ids.pop_back();
  }

  /// `places` is scratch.
  void forget(const Filter& gone, std::vector<uint32_t>& places) {
    places.resize(ids.size() + Filter::kOverhang);
    const size_t count = gone.select(ids, places.data());
    if (count == 0) return;
    places[count] = ids.size();
    size_t kept = places[0];
    for (size_t i = kept, passed = 0; i < ids.size(); ++i) {
      distances[kept] = distances[i];
      ids[kept] = ids[i];
      passed += static_cast<size_t>(places[passed] == i);
      kept = i + 1 - passed;
    }
    distances.resize(kept);
    ids.resize(kept);
  }

  /// How many of the top k are in `found`, counting ties. It must hold k.
  size_t hits(size_t k, std::span<const faiss::idx_t> found) const {
    const auto right = std::span(ids).first(std::ranges::upper_bound(distances, distances[k - 1]) -
                                            distances.begin());
    return std::ranges::count_if(found.first(std::min(k, found.size())), [&](faiss::idx_t id) {
      return std::ranges::find(right, id) != right.end();
    });
  }
};

}  // namespace faiss_aps
