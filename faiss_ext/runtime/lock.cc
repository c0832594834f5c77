#include "faiss_ext/runtime/lock.h"

#include <absl/cleanup/cleanup.h>

#include <boost/intrusive/list.hpp>
#include <chrono>
#include <memory>
#include <utility>

#include "faiss_aps/cancel.h"
#include "faiss_ext/error.h"
#include "faiss_ext/runtime/fork.h"

namespace faiss_aps {
namespace {

struct Registry {
  std::mutex mutex;
  boost::intrusive::list<Mutex> all;
};

// Never destroyed, as an index may outlive this library's statics.
Registry& registry() {
  static auto* const made = new Registry;
  return *made;
}

thread_local const Hold* innermost = nullptr;

}  // namespace

Mutex::Mutex() {
  watch_forks();
  const std::scoped_lock lock(registry().mutex);
  registry().all.push_back(*this);
}

Mutex::~Mutex() {
  const std::scoped_lock lock(registry().mutex);
  registry().all.erase(registry().all.iterator_to(*this));
}

void Mutex::lock_all() {
  registry().mutex.lock();
  for (Mutex& each : registry().all) each.mutex_.lock();
}

void Mutex::unlock_all() {
  for (Mutex& each : registry().all) each.mutex_.unlock();
  registry().mutex.unlock();
}

RwLock::~RwLock() {
  const MutexLock lock(mutex_);
  state();
}

// A forked child starts afresh: the threads that read or waited are not in it.
RwLock::State& RwLock::state() {
  if (std::exchange(generation_, process_generation()) != process_generation())
    std::construct_at(&state_);
  return state_;
}

// Calls `give_up` if the wait is cancelled.
template <class Ready, class GiveUp>
void RwLock::wait(MutexLock& lock, Ready ready, GiveUp give_up) {
  constexpr std::chrono::milliseconds kBetweenChecks{50};
  while (!ready() && !state_.changed.wait_for(lock.lock_, kBetweenChecks, ready)) {
    lock.lock_.unlock();
    try {
      CancelScope::check();
    } catch (...) {
      lock.lock_.lock();
      give_up();
      state_.changed.notify_all();
      throw;
    }
    lock.lock_.lock();
  }
}

void RwLock::assert_writer() const {
  for (const Hold* hold = innermost; hold != nullptr; hold = hold->outer_) {
    if (hold->lock_ == this && hold->is_writer_) return;
  }
  fail("this needs the index's writer lock, and was called without it: please report that");
}

void RwLock::open(State& state) {
  state.closed = false;
  state.readers += std::exchange(state.waiting_readers, 0);
  ++state.openings;
  state.changed.notify_all();
}

Hold::Hold(RwLock* lock, const Hold* outer)
    : lock_(lock),
      generation_(process_generation()),
      outer_(outer),
      before_(std::exchange(innermost, this)) {
  for (; outer != nullptr; outer = outer->outer_) held_already_ |= outer->lock_ == lock;
}

Hold::~Hold() { innermost = before_; }

const Hold* Hold::current() { return innermost; }

ReaderLock::ReaderLock(RwLock& lock) : Hold(&lock, current()) {
  if (held_already_) return;
  MutexLock guard(lock.mutex_);
  RwLock::State& state = lock.state();
  ++(state.closed ? state.waiting_readers : state.readers);
  const auto admitted = [&, was = state.openings] {
    return !state.closed || state.openings != was;
  };
  lock.wait(guard, admitted, [&] { --(admitted() ? state.readers : state.waiting_readers); });
}

ReaderLock::~ReaderLock() {
  if (held_already_ || generation_ != process_generation()) return;
  const MutexLock guard(lock_->mutex_);
  RwLock::State& state = lock_->state();
  if (--state.readers == 0 && state.closed) state.changed.notify_all();
}

WriterLock::WriterLock(RwLock& lock) : Hold(&lock, current()) {
  if (held_already_) {
    fail(
        "a callback cannot change or save the index that is calling it: do that after the call has "
        "returned");
  }
  begin_write(is_nested());
  absl::Cleanup cancelled = end_write;
  MutexLock guard(lock.mutex_);
  RwLock::State& state = lock.state();
  lock.wait(guard, [&] { return !state.has_next_writer; }, [] {});
  state.has_next_writer = true;
  lock.wait(guard, [&] { return !state.has_writer; }, [&] { state.has_next_writer = false; });
  state.has_next_writer = false;
  is_writer_ = state.has_writer = true;
  state.changed.notify_all();
  std::move(cancelled).Cancel();
}

WriterLock::~WriterLock() {
  const absl::Cleanup done = end_write;
  const MutexLock guard(lock_->mutex_);
  lock_->state().has_writer = false;
  lock_->state().changed.notify_all();
}

ExclusiveLock::ExclusiveLock(RwLock& lock) : lock_(lock) {
  lock.assert_writer();
  MutexLock guard(lock.mutex_);
  RwLock::State& state = lock.state();
  state.closed = true;
  lock.wait(guard, [&] { return state.readers == 0; }, [&] { RwLock::open(state); });
}

ExclusiveLock::~ExclusiveLock() {
  const MutexLock guard(lock_.mutex_);
  RwLock::open(lock_.state());
}

}  // namespace faiss_aps
