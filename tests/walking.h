// Indexes with links whose searches all walk, though lists are quicker on the tests' small data.
#pragma once

#include "faiss_ext/index/core.h"
#include "tests/support.h"

namespace faiss_aps::test {

// Makes lists look so costly that every search walks, until the next calibration.
inline void force_walks(const IndexPtr& index) {
  Recall& recall = adaptive(index).core().recall;
  ASSERT_NE(recall.ways(), nullptr);
  probe::Ways::State state = recall.ways()->state();
  state.choices.clear();
  for (probe::WayCosts& row : state.model.costs) {
    for (size_t cell = 0; cell < row.logs.size(); cell += 2) row.logs[cell] = 30;
  }
  recall.restore(std::move(state));
}

inline IndexPtr walking(const Data& data, const std::string& description = "IVF128,APS,Links") {
  IndexPtr index = build(data, description);
  force_walks(index);
  return index;
}

}  // namespace faiss_aps::test
