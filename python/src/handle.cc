#include "python/src/handle.h"

#include <absl/cleanup/cleanup.h>
#include <faiss_aps/maintenance.h>

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <utility>

#include "python/src/layers.h"

namespace faiss_aps::python {
namespace {

template <class Lock>
Lock wait_for(typename Lock::mutex_type& mutex, Unlocked& unlocked) {
  Lock lock(mutex, std::try_to_lock);
  while (!lock && !lock.try_lock_for(kSignalInterval)) {
    if (unlocked.interrupted()) throw std::runtime_error("interrupted");
  }
  return lock;
}

}  // namespace

struct Handle::Turn {
  enum class Kind : uint8_t { read, write, alone };

  std::unique_lock<std::timed_mutex> only_writer;
  std::shared_lock<std::shared_timed_mutex> among_readers;
  std::unique_lock<std::shared_timed_mutex> alone;

  Turn(Handle& handle, Kind kind, Unlocked& unlocked) {
    if (kind != Kind::read)
      only_writer = wait_for<decltype(only_writer)>(handle.writers_, unlocked);
    const bool shares =
        kind == Kind::read ||
        (kind == Kind::write && dynamic_cast<IndexMaintained*>(handle.root_.get()) != nullptr);
    const auto next = wait_for<std::unique_lock<std::timed_mutex>>(handle.turnstile_, unlocked);
    if (shares) {
      among_readers = wait_for<decltype(among_readers)>(handle.room_, unlocked);
    } else {
      alone = wait_for<decltype(alone)>(handle.room_, unlocked);
    }
  }
};

Handle::Handle(Root root) : d(root->d), metric(root->metric_type), root_(std::move(root)) {
  note_size();
}

// Background maintenance is waited for here, and the `faiss` module can make it wait for the GIL.
Handle::~Handle() {
  Unlocked::briefly([this] { root_ = nullptr; });
}

void Handle::note_size() {
  ntotal_ = root_->ntotal;
  is_trained_ = root_->is_trained;
}

void Handle::read(absl::FunctionRef<void(faiss::Index&)> work) {
  Unlocked::run([&](Unlocked& unlocked) {
    const Turn turn(*this, Turn::Kind::read, unlocked);
    work(*root_);
  });
}

void Handle::write(absl::FunctionRef<void(faiss::Index&)> work) {
  Unlocked::run([&](Unlocked& unlocked) {
    const Turn turn(*this, Turn::Kind::write, unlocked);
    const absl::Cleanup note = [this] { note_size(); };
    work(*root_);
  });
}

void Handle::edit(absl::FunctionRef<void(Root&)> work) {
  Unlocked::run([&](Unlocked& unlocked) {
    const Turn turn(*this, Turn::Kind::alone, unlocked);
    if (background_) maintained_in(*root_).set_background(false);
    const absl::Cleanup resume = [this] {
      note_size();
      if (background_) maintained_in(*root_).set_background(true);
    };
    work(root_);
  });
}

void Handle::merge_from(Handle& other, faiss::idx_t add_id) {
  if (&other == this) throw std::invalid_argument("cannot merge an index into itself");
  Unlocked::run([&](Unlocked& unlocked) {
    // In a fixed order, or two opposite merges would wait for each other.
    const Turn first(*std::min(this, &other, std::less()), Turn::Kind::alone, unlocked);
    const Turn second(*std::max(this, &other, std::less()), Turn::Kind::alone, unlocked);
    const absl::Cleanup note = [&] {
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
