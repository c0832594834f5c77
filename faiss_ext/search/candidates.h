// The vectors that estimates could not rule out, from a list's scan to their exact distance.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "faiss_ext/probe/ground_truth.h"
#include "faiss_ext/scan/selection.h"
#include "faiss_ext/store/codec.h"

namespace faiss_aps {

/// A list that one query has read.
struct OpenList {
  ListView view;
  uint32_t rank;
  float worth_noting;  ///< no replay has a use for a distance beyond this
};

/// Scans put vectors on a shortlist. Those that still matter when their turn comes get a closer
/// estimate, if the reader has one, and become candidates. Reusable.
class Candidates {
 public:
  struct Candidate {
    uint32_t slot;  ///< among the query's open lists
    uint32_t offset;
    probe::Estimate rough;
    probe::Estimate close;
  };

  /// Those of the last stage, or all.
  enum class Scope : uint8_t { stage, all };

  /// `error_scale` multiplies the reader's standard errors.
  void begin(float error_scale);

  /// `epsilon` is what the stage's scans take off their estimates.
  void begin_stage(float epsilon);

  scan::Shortlist& shortlist() { return shortlist_; }

  /// Says that what was last put on the shortlist is from this list.
  void end_list(uint32_t slot);

  /// Adds a candidate that gets no closer estimate.
  void add(uint32_t slot, uint32_t offset, probe::Estimate estimate);

  bool empty() const { return shortlist_.size == 0 && pool_size_ == 0; }

  /// The candidates whose estimate, less `epsilon` errors, could enter the results, best first.
  /// While the results are not full, only enough to fill them. It lasts until the next call.
  std::span<const uint32_t> likely(Scope scope, float epsilon, const probe::Results& results,
                                   ListReader& reader, std::span<const OpenList> lists);

  // These take what likely() gave.
  const Candidate& operator[](uint32_t i) const { return pool_[first_ + i]; }
  float min_distance(uint32_t i) const { return distances_[i]; }
  void retire(uint32_t i) { pool_[first_ + i].close.distance = probe::kInfinity; }

 private:
  // A stretch of the shortlist, or of the picks from it, that is from one list.
  struct Run {
    uint32_t slot;
    uint32_t end;
    float epsilon;  // of its scan; a search can change it after the first
  };

  void promote(size_t first, std::span<const uint32_t> picks, float bound, ListReader& reader,
               std::span<const OpenList> lists);

  float error_scale_ = 1;
  float epsilon_ = 0;
  scan::Shortlist shortlist_;
  std::vector<Run> runs_;
  size_t stage_start_ = 0;  // in the shortlist

  std::vector<Candidate> pool_;  // with room to spare
  size_t pool_size_ = 0;
  size_t stage_pool_start_ = 0;
  size_t first_ = 0;  // of the pool's last scope

  scan::Selection selection_;
  std::vector<float> distances_;
  std::vector<Run> picked_runs_;
  std::vector<uint32_t> offsets_;
  std::vector<float> drops_;
};

}  // namespace faiss_aps
