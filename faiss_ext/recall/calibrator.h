// One calibration of an index. It only reads the index, so searches can go on meanwhile, and it can
// be done in slices with writes between them.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "faiss_ext/recall/fidelity.h"
#include "faiss_ext/runtime/job.h"

namespace faiss_aps {

/// An index with fewer vectors is searched exactly, which then takes no longer.
inline constexpr size_t kMinToCalibrate = 512;

class Calibrator {
 public:
  /// Calibrates on `queries` or, if there are none, on the index's own vectors. For `light`, see
  /// probe::calibrate. Between slices the store must keep kMinToCalibrate vectors.
  Calibrator(const ListStore& store, Prober& prober, const Fidelity& fidelity,
             const probe::Caps& caps, std::span<const float> queries, bool light);

  /// Does so many more steps, each about one ground-truth search. Returns null until it is done.
  ModelPtr advance(double steps);

 private:
  struct Query {
    std::vector<float> vector;
    std::optional<Position> stored_at;
  };

  Job run(bool light);
  std::optional<StandingQueries> standing() const;
  void draw_sample();
  void locate_sources();
  Query query(size_t i) const;
  Job fit_error_scale();
  Job measure_codes();
  void count_fixed_hits(const Query& query, std::span<const probe::Neighbour> answers);

  const ListStore& store_;
  Prober& prober_;
  const Fidelity& fidelity_;
  size_t d_;
  std::shared_ptr<RecallModel> model_;

  // The sample is the user's queries, or standing queries with the ids of their sources, or stored
  // vectors by their number.
  std::vector<float> vectors_;
  std::vector<faiss::idx_t> sources_;
  std::vector<size_t> numbers_;
  size_t size_ = 0;
  float reach_ = probe::GroundTruthRule::kNear;
  // Where those are, in this slice.
  boost::unordered_flat_map<faiss::idx_t, Position> places_;
  std::vector<size_t> list_starts_;

  Mutex mutex_;
  std::vector<double> fixed_hits_
      ABSL_GUARDED_BY(mutex_);  // by the rank of the list that held them

  Budget budget_;
  Job job_;
};

}  // namespace faiss_aps
