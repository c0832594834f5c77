// Who waits for whom at the reader-writer lock.
#include "faiss_ext/runtime/lock.h"

#include <faiss_aps/cancel.h>

#include <future>

#include "faiss_ext/runtime/parallel.h"
#include "tests/support.h"

namespace faiss_aps::test {
namespace {

void read(RwLock& lock) { const ReaderLock reader(lock); }
void write(RwLock& lock) { const WriterLock writer(lock); }
void change(RwLock& lock) {
  const WriterLock writer(lock);
  const ExclusiveLock alone(lock);
}

// Only a thread that is kept waiting asks its CancelScope, so no test here depends on timing.
bool must_wait(void (*take)(RwLock&), RwLock& lock) {
  const auto attempt = [&] {
    const CancelScope give_up([] { return true; });
    try {
      take(lock);
      return false;
    } catch (const Cancelled&) {
      return true;
    }
  };
  return std::async(std::launch::async, attempt).get();
}

// Runs `work` on another thread, and returns once that is waiting for a lock.
std::future<void> queue_up(std::function<void()> work) {
  std::promise<void> waiting;
  const std::future<void> seen = waiting.get_future();
  auto done = std::async(std::launch::async,
                         [work = std::move(work), waiting = std::move(waiting)]() mutable {
                           const CancelScope tell([&, told = false]() mutable {
                             if (!std::exchange(told, true)) waiting.set_value();
                             return false;
                           });
                           work();
                         });
  seen.wait();
  return done;
}

TEST(RwLock, AReaderStopsOnlyChangesAndACancelledWaitLeavesNoTrace) {
  RwLock lock;
  {
    const ReaderLock reader(lock);
    EXPECT_TRUE(must_wait(change, lock));
    EXPECT_FALSE(must_wait(read, lock));
    EXPECT_FALSE(must_wait(write, lock));
  }
  EXPECT_FALSE(must_wait(change, lock));
}

TEST(RwLock, TheWriterStopsReadersOnlyWhileItIsAlone) {
  RwLock lock;
  {
    const WriterLock writer(lock);
    EXPECT_TRUE(must_wait(write, lock));
    EXPECT_FALSE(must_wait(read, lock));
    const ExclusiveLock alone(lock);
    EXPECT_TRUE(must_wait(read, lock));
  }
  EXPECT_FALSE(must_wait(change, lock));
}

TEST(RwLock, AWaitingChangeStopsNewReadersButNotThoseWhoReadAgain) {
  RwLock lock;
  std::future<void> changed;
  const ReaderLock reader(lock);
  changed = queue_up([&] { change(lock); });
  EXPECT_TRUE(must_wait(read, lock));
  const CancelScope never_wait([] { return true; });
  EXPECT_NO_THROW(parallel_for(8, [&](size_t /*i*/) { read(lock); }));
}

TEST(RwLock, WaitingReadersGoBeforeTheNextChange) {
  RwLock lock;
  bool has_read = false;
  std::future<void> reader;
  const WriterLock writer(lock);
  {
    const ExclusiveLock alone(lock);
    reader = queue_up([&] {
      const ReaderLock among_readers(lock);
      has_read = true;
    });
  }
  const ExclusiveLock again(lock);
  EXPECT_TRUE(has_read);
}

TEST(RwLock, AWriterWhoComesBackGoesBehindOneWhoWaited) {
  RwLock lock;
  bool has_written = false;
  std::future<void> other;
  {
    const WriterLock writer(lock);
    other = queue_up([&] {
      const WriterLock next(lock);
      has_written = true;
    });
  }
  const WriterLock again(lock);
  EXPECT_TRUE(has_written);
}

TEST(RwLock, AReaderCannotWriteOrShutOthersOut) {
  RwLock lock;
  const ReaderLock reader(lock);
  EXPECT_THAT(error_of([&] { write(lock); }), testing::HasSubstr("callback"));
  EXPECT_THAT(error_of([&] { const ExclusiveLock alone(lock); }),
              testing::HasSubstr("writer lock"));
}

}  // namespace
}  // namespace faiss_aps::test
