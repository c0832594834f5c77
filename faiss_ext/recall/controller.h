// Gives each query its setting, and keeps that right by auditing live queries.
//
// An audit is the query itself, searched kAuditDepth further. So a cautious search and an audit are
// the same thing, and the caller keeps the better answer.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "faiss_aps/statistics.h"
#include "faiss_ext/recall/evidence.h"
#include "faiss_ext/recall/model.h"
#include "faiss_ext/runtime/lock.h"

namespace faiss_aps::probe {

/// The change after which every vector has been replaced: each was removed, and one added.
inline constexpr double kTurnover = 2;

enum class Mode : uint8_t {
  learning,
  deferring,   ///< learns too, but leaves a routine audit to a later search: see Plan::deferred
  auditing,    ///< is that search. It is no audit if the kind has turned cautious meanwhile
  frozen,      ///< uses the evidence, and adds none
  calibrated,  ///< for stored vectors as queries, which the calibration describes
};

inline bool learns(Mode mode) { return mode != Mode::frozen && mode != Mode::calibrated; }

struct Plan {
  Weights weights{};
  Verdict verdict;
  float caution = 0;  ///< thresholds to go beyond the verdict's
  bool audit = false;
  bool deferred =
      false;  ///< the query is to be searched again in Mode::auditing, and observed then
  size_t max_lists = SIZE_MAX;  ///< for an audit, unless its query needs nearly as many
  float estimate_loss = 0;
  float yield_scale = 1;  ///< corrects the model's account of what is left

  Setting setting_for(const Signature& signature) const;
};

/// Thread-safe.
class Controller {
 public:
  struct Learned {
    double staleness = 0;           ///< the share of the index written since the calibration
    std::vector<Evidence> streams;  ///< the most recently used last
  };

  Controller(ModelPtr model, const Learned& learned);

  const RecallModel& model() const { return *model_; }
  Learned learned() const;
  size_t bytes() const;

  /// This share of the index has been written.
  void note_change(double share);

  /// Needs a calibration.
  Plan plan(Kind kind, Goal goal, Mode mode);
  /// Counts a finished query of a mode that learns.
  void observe(Kind kind, Goal goal, const Signature& signature, const std::optional<Audit>& audit);

  /// Fills in the state and the audited recall of the latest search, or the latest with a label.
  void report(std::optional<uint32_t> label, Mode mode, Statistics& out);

 private:
  // A new process may bring other queries. So many show that, by their signatures or their misses.
  static constexpr size_t kChecks = 64;

  enum class State : uint8_t {
    learning,   // has too few audits, so each query is one
    checking,   // has enough from another process, and audits the first queries of this one
    confirmed,  // audits now and then
  };

  // The queries of one kind.
  struct Stream : Evidence {
    size_t unchecked = kChecks;  // audits that this process still owes
    size_t queries = 0;
    size_t audits = 0;
    double lists = 0;  // that its queries need, lately
    size_t used = 0;   // by clock_
    std::pair<Kind, Goal> latest;
    size_t needed = kMaxAudits;
    boost::unordered_flat_map<std::tuple<size_t, size_t, float, float, Mode>, Plan> plans;
  };

  // The label, the filter's name and class, whether it is a range search, and the class of k.
  using Key = std::tuple<uint32_t, uint32_t, int, bool, int>;

  static Key key_of(Kind kind);
  static State state_of(const Stream& stream, const Verdict& verdict);
  Stream& stream_for(Kind kind) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  const Plan& plan_for(Stream& stream, Kind kind, Goal goal, Mode mode)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Setting calibrated(size_t k, Goal goal) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Verdict weigh(const Evidence& evidence, Kind kind, Goal goal)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Plan plan_from(const Stream& stream, Kind kind, Goal goal) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Plan frozen_plan(const Stream& stream, Kind kind, Goal goal)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const ModelPtr model_;
  mutable Mutex mutex_;
  std::map<Key, Stream> streams_ ABSL_GUARDED_BY(mutex_);
  double staleness_ ABSL_GUARDED_BY(mutex_);
  Stream stored_ ABSL_GUARDED_BY(mutex_);  // of Mode::calibrated
  std::map<std::pair<size_t, Goal>, Setting> calibrated_ ABSL_GUARDED_BY(mutex_);
  size_t clock_ ABSL_GUARDED_BY(mutex_) = Evidence::kMaxAudits;
  bool has_learned_ ABSL_GUARDED_BY(mutex_) = false;  // since the frozen plans were made
};

}  // namespace faiss_aps::probe
