// Keeps an index's links up with its writes: repairs them, links new vectors, and calibrates walks.
#pragma once

#include "faiss_ext/search/walk_calibrator.h"

namespace faiss_aps {

/// For the index's one writer. It does nothing on an index without links.
class Linking {
 public:
  Linking(Storage& storage, SearcherPool& searchers, Recall& recall)
      : storage_(storage), searchers_(searchers), recall_(recall) {}

  bool has_work() const;

  /// Does what a write of so many vectors pays for, which keeps up with any stream of writes.
  /// `lock`, of which the caller must be the writer, shuts out readers for each change alone. It is
  /// null if there can be no readers.
  void advance(double vectors, RwLock* lock);

  /// Calibrates the walks on sample queries. The caller has the index to itself.
  void calibrate(std::span<const float> queries);
  /// The lists have a new calibration, so the walks are due one.
  void outdate();

 private:
  bool is_possible() const;
  size_t link(std::span<const Handle> queue, size_t most, RwLock* lock);

  Storage& storage_;
  SearcherPool& searchers_;
  Recall& recall_;
  std::optional<WalkCalibrator> calibrator_;
  size_t generation_ = 0;  // of the storage that it reads
  bool outdated_ = false;
};

}  // namespace faiss_aps
