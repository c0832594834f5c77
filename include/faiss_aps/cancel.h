// Stopping one long call, without touching others as faiss::InterruptCallback would.
#pragma once

#include <faiss/impl/FaissException.h>

#include <functional>

namespace faiss_aps {

/// What a cancelled call throws. The index is as it was before the call or, for maintain(), as its
/// last finished round left it.
struct Cancelled : faiss::FaissException {
  Cancelled() : FaissException("the call was cancelled") {}
};

/// While this lives, searches, training, adds, calibration and maintenance on this thread ask
/// `cancelled` every few queries or few hundred vectors, and stop once it has said yes. It is
/// called on this thread only. A write whose change is already made returns normally, and leaves
/// its calibration or maintenance to a later call.
class CancelScope {
 public:
  explicit CancelScope(std::function<bool()> cancelled);
  ~CancelScope();
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;

  /// Throws Cancelled if the innermost scope of this thread says so.
  static void check();

 private:
  std::function<bool()> cancelled_;
  CancelScope* outer_;
  bool fired_ = false;
};

}  // namespace faiss_aps
