// Gives each query its setting, and keeps that right by auditing live queries.
//
// Queries of one kind form a stream. A stream trusts the calibration for as long as its queries
// resemble the calibration's and a few audits agree. Otherwise it audits many, and sets its
// threshold from those alone. When the index has changed, each stream checks its threshold on some
// more.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <cstddef>
#include <cstdint>
#include <map>
#include <tuple>

#include "faiss_ext/recall/drift.h"
#include "faiss_ext/recall/model.h"
#include "faiss_ext/runtime/lock.h"

namespace faiss_aps::probe {

/// What a filter let through before the first decision.
struct Selectivity {
  size_t tested = 0;  ///< 0 if there is no filter
  size_t passed = 0;
  bool clumped = false;  ///< whether the matches were far from evenly spread over the lists
  uint32_t name = 0;     ///< of a filter that is in frequent use; all others share 0
};

/// Queries of different kinds share no audits.
struct Kind {
  size_t k = 0;          ///< as asked; 0 for a range search
  size_t resembles = 0;  ///< the k of an unfiltered search that goes as far
  int filter = 0;        ///< 0: none. 1: one that has passed everything. More: by share and shape
  uint32_t filter_name = 0;

  /// `found` is the number of answers before the first decision.
  static Kind of(Wanted wanted, size_t found, Selectivity selectivity);

  friend bool operator==(const Kind&, const Kind&) = default;
};

struct Plan {
  YieldModel model;
  Setting setting{};
  float estimate_loss = 0;
  float yield_scale = 1;  ///< corrects the model's account of what is left
  float reach = 0;        ///< of an audit's ground-truth search
};

/// Of a query's first list, on a clock that the index's changes advance.
struct Age {
  size_t renewed;  ///< when half of its vectors had last come or gone
  size_t now;
};

/// What one audit learned.
struct Audit {
  Trace trace;
  float true_dimension = 0;  ///< from the true neighbours
  double work = 0;
  float missed = 0;      ///< of the true answers
  float yield_left = 0;  ///< what the model expected to be missed
  float needed_reach = 0;
};

/// What a stream has learned. This is saved with the index; it holds no query.
struct Learned {
  bool trusting = true;
  Outcomes outcomes;
  Drift drift;
  float dimension_scale = 1;
  size_t queries = 0;  ///< since the stream last began again
  size_t audits = 0;
  size_t epoch = 0;       ///< of the index, when the stream last checked its threshold
  double audit_work = 0;  ///< of a typical audit
  double missed = 0;      ///< this and the next are fading sums over the audits
  double yield_left = 0;
  float needed_reach = 0;  ///< the largest of its audits, fading
  size_t far_audits = 0;   ///< made at the farthest reach, since it began again
};

/// All calls but set_epoch() may run concurrently.
class Tuner {
 public:
  /// (filter's name, filter, is range, size class of k)
  using StreamKey = std::tuple<uint32_t, int, bool, int>;
  using State = std::map<StreamKey, Learned>;

  explicit Tuner(ModelPtr model, const State& state = {});
  const RecallModel& model() const { return *model_; }
  State state() const;
  size_t bytes() const;
  bool has_seen_queries() const;

  /// A new epoch says that the index has changed enough to matter. It is 0 for a calibration that
  /// is known to be current. Not concurrently.
  void set_epoch(size_t epoch);

  /// Needs a calibration.
  Plan plan(Kind kind, Goal goal);

  /// Counts a finished query. Returns true if it should be audited.
  bool observe(Kind kind, Goal goal, const Signature& signature, Age age, double work);

  void learn(Kind kind, Goal goal, const Audit& audit);

 private:
  // Over the first queries after a change.
  struct Watch {
    size_t since = 0;  // the clock at the last query before it
    size_t now = 0;
    size_t left = 0;  // queries
    size_t owed = 0;  // audits
    size_t paid = 0;
  };

  struct Stream : Learned {
    Watch watch;
    Signature spread{};
    size_t audits_wanted = 0;  // before the threshold is known well enough
    double savings = 0;        // of work, towards the next routine audit
    size_t last_audit = 0;
    std::vector<Audit> pending;
    boost::unordered_flat_map<std::tuple<size_t, size_t, float, float>, Plan> plans;
  };

  Stream& stream_for(Kind kind);
  Plan plan_for(Stream& stream, Kind kind, Goal goal);
  Setting choose_setting(const Stream& stream, Kind kind, Goal goal) const;
  bool may_trust(Kind kind) const;
  void begin_again(Stream& stream, Kind kind);
  void follow_changes(Stream& stream, Age age) const;
  void digest(Stream& stream, Kind kind, Goal goal);

  mutable Mutex mutex_;
  ModelPtr model_;
  const Calibration& calibration_;
  std::map<StreamKey, Stream> streams_;
  size_t epoch_ = 0;
  double allowance_ = 0;  // of audits for streams that are learning
};

}  // namespace faiss_aps::probe
