// An index that Python's threads can share.
#pragma once

#include <absl/functional/function_ref.h>
#include <faiss/Index.h>

#include <atomic>
#include <memory>

#include "api/support.h"
#include "python/src/unlocked.h"

namespace faiss_aps::python {

/// Each call lets go of the GIL, then waits for its turn, so the work that it is given must not
/// touch Python objects. No lock is ever waited for with the GIL held.
class Handle {
 public:
  using Root = std::unique_ptr<faiss::Index>;

  explicit Handle(Root root);
  ~Handle();
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  const int d;
  const faiss::MetricType metric;

  /// As of the last write, so they never wait.
  faiss::idx_t ntotal() const { return ntotal_; }
  bool is_trained() const { return is_trained_; }

  /// Beside other reads. For const calls, and those that take the library's own locks.
  void read(absl::FunctionRef<void(faiss::Index&)> work);

  /// Alone, except that an IndexMaintained may be read meanwhile.
  void write(absl::FunctionRef<void(faiss::Index&)> work);

  /// Alone, with background maintenance paused. For fields, and for replacing the index.
  void edit(absl::FunctionRef<void(Root&)> work);

  void merge_from(Handle& other, faiss::idx_t add_id);

  bool background() const { return background_; }
  void set_background(bool on);

 private:
  void note_size() ABSL_SHARED_LOCKS_REQUIRED(lock_);

  Root root_ ABSL_GUARDED_BY(lock_);
  std::atomic<faiss::idx_t> ntotal_;
  std::atomic<bool> is_trained_;
  std::atomic<bool> background_ = false;
  RwLock lock_;
};

}  // namespace faiss_aps::python
