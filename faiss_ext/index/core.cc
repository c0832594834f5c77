#include "faiss_ext/index/core.h"

#include "faiss_ext/recall/code_ceiling.h"
#include "faiss_ext/runtime/parallel.h"

#include <cmath>

namespace faiss_aps {

Core::Core(faiss::IndexIVF& index, Adaptive& its_settings, std::unique_ptr<Codec> codec)
    : ivf(index),
      settings(its_settings),
      storage(index, std::move(codec)),
      fidelity(storage.codec->lossy() ? std::make_unique<CodeCeiling>(settings, storage, recall)
                                      : std::make_unique<Fidelity>(settings)) {
  if (storage.codec->lossy()) settings.recall_target = kAutomaticTarget;
}

void Core::refresh() {
  const auto is_current = [this] { return storage.detector.is_quiet() && !owes_calibration_; };
  if (is_current()) return;
  const WriterLock lock(refresh_lock_);
  if (is_current()) return;
  const ThreadLimit limit(settings.max_threads);
  owes_calibration_ = true;
  catch_up();
  if (observer == nullptr) {
    install(recalibration.advance(INFINITY));
    linking.advance(INFINITY, nullptr);
  }
  storage.detector.accept();
  owes_calibration_ = false;
}

void Core::prepare() noexcept try { refresh(); } catch (const std::exception&) {
  storage.detector.distrust();
}

void Core::catch_up() {
  if (storage.detector.is_quiet()) return;
  recall.note_write(storage.follow_outside_edits(), 0);
  for (size_t list = 0; storage.is_open() && list < ivf.nlist; ++list) {
    const ListView view = storage.store().open(list);
    for (size_t i = 0; i < view.size; ++i) ids.note(view.ids[i]);
  }
}

void Core::note_write(size_t changes, size_t moves) {
  recall.note_write(changes, moves);
  if (ivf.nprobe == 1)
    nprobe.publish(aim(), recall.model().measured.fixed_recall, recall.staleness.calibrated_nlist);
  if (storage.is_open()) storage.detector.accept();
  // The stock search needs no model, so there it is left to the first call that does.
  owes_calibration_ = observer == nullptr && (recalibration.is_due() || linking.has_work());
  if (!settings.adaptive) return;
  try {
    if (observer == nullptr && storage.detector.is_quiet()) {
      install(recalibration.advance(static_cast<double>(changes)));
      linking.advance(static_cast<double>(changes), nullptr);
      owes_calibration_ = false;
    }
    refresh();
  } catch (const std::exception&) {
    storage.detector.distrust();  // The write itself is done, and must not look undone.
  }
}

void Core::install(ModelPtr model) {
  if (!model) return;
  recalibration.abandon();
  recall.install(std::move(model));
  linking.outdate();
  searchers.release();  // Its deepest ground-truth searches leave megabytes of scratch.
  review();
}

void Core::review() {
  fidelity->review();
  nprobe.publish(aim(), recall.model().measured.fixed_recall, recall.staleness.calibrated_nlist);
}

}  // namespace faiss_aps
