// The parts that turn a stock IVF index into one with a recall target. searching.h and writing.h
// take the index's calls through them.
#pragma once

#include "faiss_aps/adaptive.h"
#include "faiss_ext/index/ids.h"
#include "faiss_ext/index/linking.h"
#include "faiss_ext/index/nprobe.h"
#include "faiss_ext/recall/recalibration.h"
#include "faiss_ext/search/batch.h"

namespace faiss_aps {

/// Owns the parts, and keeps them in step with each other and with the index.
class Core {
 public:
  Core(faiss::IndexIVF& index, Adaptive& its_settings, std::unique_ptr<Codec> codec);

  faiss::IndexIVF& ivf;
  Adaptive& settings;
  Storage storage;
  SearcherPool searchers{storage};
  Recall recall{storage, searchers};
  const std::unique_ptr<Fidelity> fidelity;
  Recalibration recalibration{storage, searchers, recall, *fidelity};
  Linking linking{storage, searchers, recall};
  BatchRunner batches{storage, searchers};
  NprobePolicy nprobe{ivf, settings};
  IdPolicy ids;
  /// Maintenance, if there is any. It then chooses when to calibrate and to link, too.
  SearchObserver* observer = nullptr;

  /// Catches up with whatever was done to the index without us. Safe among concurrent searches.
  void refresh();
  /// refresh() ahead of need. If it fails, the next call that needs it reports why.
  void prepare() noexcept;
  /// The part of refresh() that a write needs: it does not calibrate.
  void catch_up();
  /// Ends a write of so many vectors.
  void note_write(size_t changes, size_t moves = 0);

  /// Does nothing with null.
  void install(ModelPtr model);
  /// Tells the other parts of a new model or target.
  void review();

  /// What a search aims at, at the index's own target.
  float aim() const { return fidelity->aim(kUsualK, {fidelity->target(kUsualK)}).target; }

 private:
  RwLock refresh_lock_;
  std::atomic<bool> owes_calibration_ = false;
};

}  // namespace faiss_aps
