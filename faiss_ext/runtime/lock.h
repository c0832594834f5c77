// The library's two locks. Clang checks their annotations, and both survive a fork: see fork.h.
#pragma once

#include <absl/base/thread_annotations.h>

#include <boost/intrusive/list_hook.hpp>
#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace faiss_aps {

/// A mutex for brief work, which takes no other lock, makes none and runs none of the user's code.
class ABSL_LOCKABLE Mutex : public boost::intrusive::list_base_hook<> {
 public:
  Mutex();
  ~Mutex();
  Mutex(const Mutex&) = delete;
  Mutex& operator=(const Mutex&) = delete;

  /// Locks every Mutex of the process, and unlocks them again.
  static void lock_all();
  static void unlock_all();

 private:
  friend class MutexLock;
  std::mutex mutex_;
};

/// Holds a Mutex until the end of the scope.
class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : lock_(mutex.mutex_) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() = default;

 private:
  friend class RwLock;
  std::unique_lock<std::mutex> lock_;
};

/// The reader-writer lock. One writer at a time works beside any number of readers, and shuts them
/// out only while it changes what they read. Neither side can starve the other.
///
/// A thread that holds it in any way may read again, as a selector that calls reconstruct() does.
/// Asking to write then throws. A wait can be cancelled: see CancelScope.
class ABSL_LOCKABLE RwLock {
 public:
  /// The turn of the one writer, for annotations. The lock itself stands for what readers see.
  struct ABSL_LOCKABLE Turn {
  } writer;

  RwLock() = default;
  ~RwLock();
  RwLock(const RwLock&) = delete;
  RwLock& operator=(const RwLock&) = delete;

  /// Throws unless this thread is the writer. For where Clang cannot follow a lock, as into a
  /// callback.
  void assert_writer() const ABSL_ASSERT_EXCLUSIVE_LOCK(writer);

 private:
  friend class ReaderLock;
  friend class WriterLock;
  friend class ExclusiveLock;

  struct State {
    std::condition_variable changed;
    size_t readers = 0;
    size_t waiting_readers = 0;
    size_t openings = 0;  // each lets all waiting readers in
    bool has_writer = false;
    bool has_next_writer = false;  // so that a writer who comes back goes behind one who waited
    bool closed = false;           // to new readers
  };

  State& state() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  template <class Ready, class GiveUp>
  void wait(MutexLock& lock, Ready ready, GiveUp give_up) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void open(State& state);

  Mutex mutex_;
  State state_ ABSL_GUARDED_BY(mutex_);
  uint32_t generation_ ABSL_GUARDED_BY(mutex_) = 0;  // of the process that `state_` describes
};

/// An entry in a thread's stack of the RwLocks that it holds.
class Hold {
 public:
  /// Stands for the holds of another thread, which waits for this one.
  explicit Hold(const Hold* borrowed) : Hold(nullptr, borrowed) {}
  ~Hold();
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;

  /// The innermost of this thread, or null.
  static const Hold* current();

 protected:
  Hold(RwLock* lock, const Hold* outer);
  bool is_nested() const { return outer_ != nullptr; }

  RwLock* lock_;
  bool held_already_ = false;
  bool is_writer_ = false;
  uint32_t generation_;

 private:
  friend class RwLock;
  const Hold* outer_;
  const Hold* before_;
};

/// Reads until the end of the scope.
class ABSL_SCOPED_LOCKABLE ReaderLock : Hold {
 public:
  explicit ReaderLock(RwLock& lock) ABSL_SHARED_LOCK_FUNCTION(lock);
  ~ReaderLock() ABSL_UNLOCK_FUNCTION();
};

/// Is the only writer until the end of the scope, while readers go on.
class ABSL_SCOPED_LOCKABLE WriterLock : Hold {
 public:
  explicit WriterLock(RwLock& lock) ABSL_EXCLUSIVE_LOCK_FUNCTION(lock.writer);
  ~WriterLock() ABSL_UNLOCK_FUNCTION();
};

/// Lets the writer shut the readers out until the end of the scope. Throws for any other thread.
class ABSL_SCOPED_LOCKABLE ExclusiveLock {
 public:
  explicit ExclusiveLock(RwLock& lock) ABSL_EXCLUSIVE_LOCK_FUNCTION(lock);
  ~ExclusiveLock() ABSL_UNLOCK_FUNCTION();
  ExclusiveLock(const ExclusiveLock&) = delete;
  ExclusiveLock& operator=(const ExclusiveLock&) = delete;

 private:
  RwLock& lock_;
};

}  // namespace faiss_aps
