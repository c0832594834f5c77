// One query's walk along the links. It starts from a few vectors of the nearest list. Each round
// follows the links of the best vectors whose links it has not followed yet, or takes in more
// lists.
//
// The rounds are the same for any setting. Each has a depth, which grows as its vectors fall behind
// the best and as work is done, and a setting only says at which depth to stop.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "faiss_ext/probe/ground_truth.h"
#include "faiss_ext/search/route.h"
#include "faiss_ext/store/filter.h"

namespace faiss_aps {

/// Reusable. It only estimates; ListScanner re-ranks what it finds.
class Walker {
 public:
  struct Options {
    probe::Wanted wanted;
    size_t capacity = 0;  ///< see Results
    const Filter* filter = nullptr;
    std::optional<Position> left_out;
    size_t scanned = 0;  ///< so many of the nearest lists have been read, and give no candidates
  };

  struct Candidate {
    Position position;
    probe::Estimate estimate;
    uint32_t entry;
  };

  Walker(const ListStore& store, Route& route);

  void begin(std::span<const float> rotated_query, const Options& options);

  /// Unless the stage is the last, all that a deeper walk could need is kept.
  void walk(probe::Walk stage, float epsilon);

  /// A bound under which so many of the best estimates lie, or a few more.
  float bound_of(size_t count);
  /// Brings back the vectors that it dropped, if exact distances show that `bound` is far above
  /// what the best estimates suggested.
  void recover(float bound, float epsilon);
  /// The matches not yet taken whose estimate, less `epsilon` errors, is below `bound`.
  std::span<const Candidate> take(float bound, float epsilon);

  /// Pushes the best estimates so far.
  void sample(probe::Results& results);
  /// That of its last round or, if it has stopped by its depth, the one that it was given.
  float depth() const { return depth_; }
  struct Meeting {
    float depth;  ///< the least at which a walk meets it
    probe::Estimate estimate;
  };
  /// Nothing if the vector has not been met, or seemed too far to keep.
  std::optional<Meeting> meeting(Position position) const;
  /// The depth from which a walk takes in so many whole lists.
  float depth_for(size_t lists) const;

  /// Whether it has stopped short, as all lists would be read sooner.
  bool gave_up() const { return estimated() > store_.shapes().vectors() / 2; }
  size_t scanned() const { return options_.scanned; }
  size_t estimated() const { return met_; }
  size_t expanded() const { return expanded_; }

 private:
  struct Round {
    float depth;
    size_t entries;  // when it ended
  };

  void meet(std::span<const Handle> vectors);
  void estimate(float margin, float bound);
  void rank_matches(size_t first);
  std::span<const float> ranked() const;
  void renew_edge();
  void follow(std::span<const uint32_t> entries);

  const ListStore& store_;
  const Links& links_;
  Route& route_;
  scan::RowQuery query_;
  scan::RowTable table_{};
  Options options_;

  std::vector<uint64_t> seen_;  // a bit for each handle
  std::vector<Handle> order_;   // of those bits
  size_t met_ = 0;              // in order_
  size_t done_ = 0;             // of those, the ones that have been estimated

  // The entries are the vectors that may still matter: their estimates, errors and handles.
  scan::Shortlist entries_;
  std::vector<float> open_;     // an entry's estimate, or infinity once its links were followed
  std::vector<float> matches_;  // the same, or infinity if it fails the filter
  size_t scanned_ = 0;          // the first entries, which are from Options::scanned
  float edge_ = 0;              // the bound of as many estimates as answers are wanted
  float kept_below_ = 0;        // the least bound at which vectors were dropped
  float depth_ = 0;
  float unit_ = 0;     // a usual standard error
  size_t wanted_ = 0;  // answers
  size_t lists_ = 0;
  size_t expanded_ = 0;
  std::vector<Round> rounds_;

  scan::Selection selection_;
  std::vector<float> keys_;
  std::vector<Candidate> taken_;
  std::vector<faiss::idx_t> ids_;
  std::vector<uint32_t> passed_;
};

}  // namespace faiss_aps
