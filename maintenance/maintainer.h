// The door through which every read and write of a maintained index goes.
#pragma once

#include <absl/functional/function_ref.h>

#include "faiss_ext/runtime/background.h"
#include "maintenance/attachment.h"
#include "maintenance/pacer.h"
#include "maintenance/pretraining_buffer.h"

namespace faiss_aps {

/// Takes the lock that each call on an IndexMaintained needs, and tells the pacer of each write.
class Maintainer {
 public:
  /// What to do with an id that is in the index already. `required` replaces, and refuses others.
  enum class IfPresent : uint8_t { add_again, replace, required, refuse };

  Maintainer(faiss::IndexIVF& ivf, faiss::Index& outer);
  ~Maintainer();

  Adaptive& settings() const { return core_.settings; }

  /// Reads the index for the first time, and calibrates it.
  void prepare();
  /// Lets training choose `nlist`.
  void choose_nlist();

  /// Runs among searches, on the core that holds the vectors now.
  void read(absl::FunctionRef<void(Core&)> work);
  /// Runs with the index to itself.
  void exclusively(absl::FunctionRef<void()> work);
  /// Runs with no other writer, while searches go on.
  void under_writer_lock(absl::FunctionRef<void()> work);
  /// Returns work(pacer), from under the writer lock.
  auto with_pacer(auto work) {
    const WriterLock only_writer(lock_);
    return work(pacer_);
  }

  void train(idx_t n, const float* x);
  void add(idx_t n, const float* x, const idx_t* ids, IfPresent if_present);
  size_t remove(const faiss::IDSelector& selector);
  void merge_from(Maintainer& other, idx_t add_id);
  void reset();
  MaintenanceReport maintain(const MaintainOptions& options);
  void set_background(bool on);

  /// Needs under_writer_lock() or exclusively().
  MaintainerState state();
  void restore(MaintainerState state);

 private:
  // The buffer closes only under an ExclusiveLock, so readers too may ask who has the vectors.
  Core& holder() ABSL_SHARED_LOCKS_REQUIRED(lock_) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return buffer_.holder();
  }
  void put(idx_t n, const float* x, const idx_t* ids, IfPresent if_present)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_.writer);
  size_t write(absl::FunctionRef<size_t(Core&)> change, std::span<const float> training = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_.writer);
  void after_write(size_t written) noexcept ABSL_EXCLUSIVE_LOCKS_REQUIRED(lock_.writer);
  bool background_step() noexcept;
  void background_audits() noexcept;

  faiss::Index& outer_;
  std::optional<maintenance::Attachment> attachment_;
  Core& core_;
  RwLock lock_;
  maintenance::History history_{core_.storage};
  maintenance::PretrainingBuffer buffer_ ABSL_GUARDED_BY(lock_.writer){core_, history_};
  maintenance::Pacer pacer_ ABSL_GUARDED_BY(lock_.writer){core_, lock_, history_};
  std::unique_ptr<Background> background_ ABSL_GUARDED_BY(lock_.writer);
};

}  // namespace faiss_aps
