// How a maintained index starts from nothing.
#pragma once

#include "faiss_aps/index_ivf_flat_aps.h"
#include "faiss_ext/io/saved_state.h"

namespace faiss_aps::maintenance {

/// Holds an index's vectors, and searches them exactly, until there are enough to train it on.
class PretrainingBuffer {
 public:
  /// Is open if the index is not trained.
  PretrainingBuffer(Core& core, SearchObserver& observer) : core_(core), observer_(observer) {
    if (!core.ivf.is_trained) open();
  }

  bool automatic_nlist = false;  ///< whether training chooses `nlist`

  bool is_open() const { return flat_ != nullptr; }
  /// The core that holds the vectors now: the buffer's while it is open, and then the index's.
  Core& holder() const { return flat_ ? flat_->core() : core_; }
  /// Whether it is open, and so many vectors are enough to train on.
  bool can_close_with(size_t vectors) const;
  /// Trains the index, on the buffer's own vectors if none are given, and moves those into it.
  void close(std::span<const float> training = {});

  void save(MaintainerState& state) const;
  void restore(const MaintainerState& state);

 private:
  void open();
  void train(std::span<const float> x);

  Core& core_;
  SearchObserver& observer_;
  std::unique_ptr<IndexIVFFlatAPS> flat_;
};

/// Appends all of an index's ids and vectors, as well as those are known.
void export_vectors(Core& core, std::vector<idx_t>& ids, std::vector<float>& vectors);

}  // namespace faiss_aps::maintenance
