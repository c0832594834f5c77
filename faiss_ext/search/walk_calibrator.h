// One calibration of an index's walks. Like a Calibrator, it only reads, and can be done in slices.
#pragma once

#include <optional>

#include "faiss_ext/recall/recall.h"
#include "faiss_ext/runtime/job.h"
#include "faiss_ext/search/searcher.h"

namespace faiss_aps {

class WalkCalibrator {
 public:
  /// Calibrates on `queries` or, if there are none, on the index's own vectors. Between slices the
  /// lists must stay calibrated.
  WalkCalibrator(const ListStore& store, SearcherPool& searchers, const Recall& recall,
                 std::span<const float> queries);

  /// Does so many more steps, each about one audit. Returns nothing until it is done.
  std::optional<probe::WalkModel> advance(double steps);

 private:
  Job run();
  Job measure_outcomes(size_t k, size_t queries);
  Job measure_costs(size_t k, size_t queries);
  void with_query(size_t i,
                  absl::FunctionRef<void(Searcher&, const float*, ListScanner::Options)> search);

  const ListStore& store_;
  SearcherPool& searchers_;
  const Recall& recall_;
  std::vector<float> queries_;
  std::vector<size_t> numbers_;  // of the sample, among those or among the stored vectors
  std::vector<size_t> list_starts_;
  probe::WalkModel model_;
  Budget budget_;
  Job job_;
};

}  // namespace faiss_aps
