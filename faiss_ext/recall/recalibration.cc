#include "faiss_ext/recall/recalibration.h"

#include <algorithm>
#include <cmath>

namespace faiss_aps {
namespace {

// A step takes as long as writing about 30 vectors, so a write that pays takes six times as long.
constexpr double kVectorsPerStep = 6;
// The vectors that pay for a light calibration, which is a third of a full one.
constexpr double kVectorsPerCalibration = 5000 * kVectorsPerStep;
// A calibration is due once the index has grown or shrunk by the first factor. At the second,
// audits can no longer correct the model.
constexpr double kDueGrowth = 2;
constexpr double kMaxGrowth = 8;

}  // namespace

bool Recalibration::is_possible() const {
  return storage_.is_open() && (!storage_.originals || storage_.originals->available());
}

// The larger of the factors by which the vectors and the lists have grown or shrunk.
double Recalibration::growth() const {
  const auto factor = [](double now, double then) { return std::max(now / then, then / now); };
  const Staleness& since = recall_.staleness;
  return std::max(factor(storage_.store().shapes().vectors(), since.calibrated_size),
                  factor(storage_.ivf.nlist, since.calibrated_nlist));
}

bool Recalibration::is_urgent() const {
  if (!is_possible()) return false;
  const bool wanted = storage_.store().shapes().vectors() >= kMinToCalibrate;
  return wanted != recall_.model().calibrated() || (wanted && growth() > kMaxGrowth);
}

bool Recalibration::is_due() const {
  if (is_urgent()) return true;
  if (!is_possible() || !recall_.model().calibrated()) return false;
  const auto size = static_cast<double>(
      std::min(recall_.staleness.calibrated_size, storage_.store().shapes().vectors()));
  // The model follows the lists' shapes, so it lasts through much change. A ceiling moves sooner.
  const double lasts = recall_.model().measured.code_loss.by_k.empty() ? 1 : kCeilingLasts;
  // A calibration costs about as much on a small index, so there it waits for a whole turnover.
  const double enough = std::max(lasts * size, std::min(size, kVectorsPerCalibration));
  return static_cast<double>(recall_.staleness.changes) > enough || growth() > kDueGrowth;
}

ModelPtr Recalibration::advance(double vectors) {
  if (is_urgent() || vectors >= 3 * kVectorsPerCalibration) {
    abandon();
    return advance(INFINITY, false);
  }
  // A small index that grows pays more for each vector, or it would become urgent before it is
  // done, and one write would pay for all. A calibration with a ceiling is up to twice as long.
  const auto before = static_cast<double>(recall_.staleness.calibrated_size);
  const bool grows = is_due() && static_cast<double>(storage_.ivf.ntotal) > kDueGrowth * before;
  const double haste =
      grows ? 2 * kVectorsPerCalibration / ((kMaxGrowth - kDueGrowth) * before) : 1;
  return advance(vectors * std::max(haste, 1.0), true);
}

ModelPtr Recalibration::advance_briefly() {
  constexpr double kSteps = 32;  // a few milliseconds, for which a writer may have to wait
  return advance(kSteps * kVectorsPerStep, false);
}

ModelPtr Recalibration::advance(double vectors, bool light) try {
  if (generation_ != storage_.generation() || !is_possible() ||
      storage_.store().shapes().vectors() < kMinToCalibrate)
    abandon();
  if (!calibrator_) {
    if (!is_due()) return nullptr;
    calibrator_.emplace(storage_.store(), prober_, fidelity_, recall_.model().caps,
                        std::span<const float>(), light);
    generation_ = storage_.generation();
  }
  return calibrator_->advance(vectors / kVectorsPerStep);
} catch (...) {
  abandon();
  throw;
}

ModelPtr Recalibration::calibrate(const probe::Caps& caps, std::span<const float> queries) const {
  return Calibrator(storage_.store(), prober_, fidelity_, caps, queries, false).advance(INFINITY);
}

}  // namespace faiss_aps
