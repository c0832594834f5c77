// What audits have shown about one kind of search, and the setting that follows from it.
#pragma once

#include <vector>

#include "faiss_ext/probe/calibration.h"
#include "faiss_ext/recall/drift.h"
#include "faiss_ext/recall/kind.h"

namespace faiss_aps::probe {

/// How much lower an audit's threshold is. That leaves a sixth of the misses, for four times the
/// work.
inline constexpr float kAuditDepth = 2 * kBand;

/// The setting that the evidence supports.
struct Verdict {
  Setting setting{};
  /// Queries whose signature gives more than `edge` on these weights stop at `odd_threshold`
  /// instead.
  Signature weights{};
  float edge = 0;
  float odd_threshold = 0;

  float prior_threshold = 0;  ///< what the calibration alone suggests
  size_t known = 0;           ///< the audits that count
  size_t needed = 1;          ///< to confirm the setting

  /// Adds this to all of its thresholds.
  void move(float thresholds);

  bool is_odd(const Signature& signature) const { return dot(weights, signature) > edge; }

  float threshold_for(const Signature& signature) const {
    const float threshold = is_odd(signature) ? odd_threshold : setting.threshold;
    return threshold > kMinThreshold ? threshold : -kInfinity;
  }
};

/// What one audit found.
struct Audit {
  std::vector<RequiredThreshold> required;
  Outcomes::Reach reach;
  float threshold = 0;   ///< at which the query would have stopped
  size_t lists = 0;      ///< that it would have read
  float yield_left = 0;  ///< what the model expected it to miss there

  /// Of the answer that the audit itself gave.
  float recall() const;
};

/// This is saved with the index. It holds no query.
struct Evidence {
  /// Fewer audits cannot show a spread, and so cannot set a threshold.
  static constexpr size_t kMinAudits = 32;
  /// The promise allows 1,000 queries for confirming.
  static constexpr size_t kMaxAudits = 1000;

  Outcomes outcomes;                  ///< of the latest audits
  std::vector<Signature> signatures;  ///< of the same
  std::vector<float> thresholds;      ///< at which those would have stopped
  std::vector<float> targets;         ///< that those had
  Drift drift;
  Kind kind;  ///< this and the next are of the latest audit
  Goal goal{};
  double missed = 0;      ///< this and the next are fading sums over the audits
  double yield_left = 0;  ///< what the model expected them to miss
  double change = 0;      ///< the share of the index that was written since the audits were thinned

  /// The audit must have found an answer.
  void add(const Audit& audit, const Signature& signature, Kind asked, Goal wanted);
  void keep_last(size_t audits);

  /// `prior` is the calibration's setting. `staleness` is the share of the index that was written
  /// since the calibration.
  Verdict weigh(const Calibration& calibration, Setting prior, double staleness, Kind asked,
                Goal wanted) const;
};

}  // namespace faiss_aps::probe
