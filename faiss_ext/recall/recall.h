// Holds an index's recall model with its controller, and counts the changes since it was made.
#pragma once

#include <span>

#include "faiss_aps/adaptive.h"
#include "faiss_ext/recall/standing_queries.h"
#include "faiss_ext/recall/ways.h"
#include "faiss_ext/store/storage.h"

namespace faiss_aps {

/// The share of its vectors that an index can change before its ceiling must be measured again.
inline constexpr double kCeilingLasts = 0.25;

/// How far the index has moved since it was calibrated.
struct Staleness {
  size_t calibrated_size = 0;
  size_t calibrated_nlist = 0;
  size_t changes = 0;  ///< vectors added or removed since
};

/// Const calls are safe during searches. The others need the index to themselves.
class Recall {
 public:
  Recall(const Storage& storage, Prober& prober);

  Staleness staleness;

  const RecallModel& model() const { return controller_->model(); }
  probe::Controller& controller() const { return *controller_; }
  /// Null until the walks of an index with links are calibrated.
  probe::Ways* ways() const { return ways_.get(); }
  CodedIndex coded() const { return {storage_.store(), prober_, *controller_}; }

  void note_write(size_t changes, size_t moves);

  /// Takes a model that was just calibrated.
  void install(ModelPtr model);
  /// Takes any model, and leaves `staleness` as it is.
  void restore(ModelPtr model, const probe::Controller::Learned& learned = {});
  /// The same two, for walks. With nothing, there are none.
  void install(probe::WalkModel model);
  void restore(std::optional<probe::Ways::State> state);

 private:
  const Storage& storage_;
  Prober& prober_;
  std::unique_ptr<probe::Controller> controller_;
  std::unique_ptr<probe::Ways> ways_;
};

}  // namespace faiss_aps
