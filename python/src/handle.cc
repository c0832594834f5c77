#include "python/src/handle.h"

#include <absl/cleanup/cleanup.h>
#include <faiss_aps/maintenance.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <stdexcept>
#include <utility>

#include "python/src/layers.h"

namespace faiss_aps::python {

Handle::Handle(Root root) : d(root->d), metric(root->metric_type), root_(std::move(root)) {
  note_size();
}

// Background maintenance is waited for here, and the `faiss` module can make it wait for the GIL.
Handle::~Handle() {
  Unlocked::briefly([this]() ABSL_NO_THREAD_SAFETY_ANALYSIS { root_ = nullptr; });
}

void Handle::note_size() {
  ntotal_ = root_->ntotal;
  is_trained_ = root_->is_trained;
}

void Handle::read(absl::FunctionRef<void(faiss::Index&)> work) {
  Unlocked::run([&](Unlocked&) {
    const ReaderLock among_readers(lock_);
    work(*root_);
  });
}

void Handle::write(absl::FunctionRef<void(faiss::Index&)> work) {
  Unlocked::run([&](Unlocked&) {
    const WriterLock only_writer(lock_);
    const ReaderLock of_root(lock_);  // The writer never waits for this.
    std::optional<ExclusiveLock> alone;
    if (dynamic_cast<IndexMaintained*>(root_.get()) == nullptr) alone.emplace(lock_);
    const absl::Cleanup note = [this]() ABSL_SHARED_LOCKS_REQUIRED(lock_) { note_size(); };
    work(*root_);
  });
}

void Handle::edit(absl::FunctionRef<void(Root&)> work) {
  Unlocked::run([&](Unlocked&) {
    const WriterLock only_writer(lock_);
    const ExclusiveLock alone(lock_);
    if (background_) maintained_in(*root_).set_background(false);
    const absl::Cleanup resume = [this]() ABSL_SHARED_LOCKS_REQUIRED(lock_) {
      note_size();
      if (background_) maintained_in(*root_).set_background(true);
    };
    work(root_);
  });
}

void Handle::merge_from(Handle& other, faiss::idx_t add_id) {
  if (&other == this) throw std::invalid_argument("cannot merge an index into itself");
  Unlocked::run([&](Unlocked&) {
    // In a fixed order, or two opposite merges would wait for each other.
    const WriterLock first(std::min(this, &other, std::less())->lock_);
    const WriterLock second(std::max(this, &other, std::less())->lock_);
    const ExclusiveLock alone(lock_);
    const ExclusiveLock other_alone(other.lock_);
    const absl::Cleanup note = [&]() ABSL_SHARED_LOCKS_REQUIRED(lock_, other.lock_) {
      note_size();
      other.note_size();
    };
    root_->merge_from(*other.root_, add_id);
  });
}

void Handle::set_background(bool on) {
  edit([&](Root& root) {
    maintained_in(*root);
    background_ = on;
  });
}

}  // namespace faiss_aps::python
