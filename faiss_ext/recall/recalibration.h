// Decides when an index is calibrated again, and lets its writes pay for that a slice at a time.
#pragma once

#include "faiss_ext/recall/calibrator.h"
#include "faiss_ext/recall/recall.h"

namespace faiss_aps {

/// For the index's one writer. Searches may go on.
class Recalibration {
 public:
  Recalibration(const Storage& storage, Prober& prober, const Recall& recall,
                const Fidelity& fidelity)
      : storage_(storage), prober_(prober), recall_(recall), fidelity_(fidelity) {}

  /// Whether a new model would be worth its cost. Audits keep the promise meanwhile.
  bool is_due() const;
  /// Whether there is no model, or one of an index too unlike this for audits to correct.
  bool is_urgent() const;

  /// Carries on a calibration that is due, by what a write of so many vectors pays for. Returns the
  /// model once it is done, which is at once if it is urgent.
  ModelPtr advance(double vectors);
  /// One short slice of a full calibration that is due, however urgent. For a background worker.
  ModelPtr advance_briefly();
  /// A whole calibration, on `queries` or, if there are none, on the index's own vectors.
  ModelPtr calibrate(const probe::Caps& caps, std::span<const float> queries = {}) const;

  /// Drops the work so far.
  void abandon() { calibrator_.reset(); }

 private:
  ModelPtr advance(double vectors, bool light);
  bool is_possible() const;
  double growth() const;

  const Storage& storage_;
  Prober& prober_;
  const Recall& recall_;
  const Fidelity& fidelity_;
  std::optional<Calibrator> calibrator_;
  size_t generation_ = 0;  // of the storage that it reads
};

}  // namespace faiss_aps
