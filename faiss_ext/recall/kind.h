// Sorts searches into kinds that need about the same effort.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "faiss_ext/probe/results.h"

namespace faiss_aps::probe {

/// What a filter let through before the first decision.
struct Selectivity {
  size_t tested = 0;  ///< 0 if there is no filter
  size_t passed = 0;
  bool clumped = false;  ///< whether the matches were far from evenly spread over the lists
  uint32_t name = 0;     ///< of a filter that is in frequent use; all others share 0
};

/// A checksum that stands for a caller's label. No label is 0.
uint32_t label_code(std::string_view label);

/// Bounds a map of records by label or by kind, of which each says when it was last `used`.
template <class Map>
void forget_least_used(Map& records) {
  constexpr size_t kMaxRecords = 256;
  if (records.size() > kMaxRecords)
    records.erase(
        std::ranges::min_element(records, {}, [](const auto& r) { return r.second.used; }));
}

/// Queries of different kinds share no audits.
struct Kind {
  uint32_t label = 0;
  size_t k = 0;          ///< as asked; 0 for a range search
  size_t resembles = 0;  ///< the k of an unfiltered search that goes as far
  int filter = 0;        ///< 0: none. 1: one that has passed everything. More: by share and shape
  uint32_t filter_name = 0;

  /// `found` is the number of answers before the first decision.
  static Kind of(uint32_t label, Wanted wanted, size_t found, Selectivity selectivity);

  /// Whether it asks what the calibration's searches asked.
  bool is_plain() const { return k > 0 && filter <= 1; }
};

}  // namespace faiss_aps::probe
