// Long work that is written from top to bottom, and done a few steps at a time.
#pragma once

#include <coroutine>
#include <functional>
#include <memory>
#include <utility>

#include "faiss_ext/runtime/parallel.h"

namespace faiss_aps {

/// A coroutine. `co_await` runs another job to its end, and pauses whenever that one does.
class Job {
 public:
  struct Pause {};

  // NOLINTBEGIN(readability-convert-member-functions-to-static): the compiler calls them on an
  // object
  struct promise_type {
    std::unique_ptr<Job> awaited;

    Job get_return_object() { return Job(Handle::from_promise(*this)); }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(Pause /*pause*/) { return {}; }
    std::suspend_always await_transform(Job job) {
      awaited = std::make_unique<Job>(std::move(job));
      return {};
    }
    void return_void() {}
    void unhandled_exception() { throw; }
  };
  // NOLINTEND(readability-convert-member-functions-to-static)

  Job(Job&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Job& operator=(Job&&) = delete;
  ~Job() {
    if (handle_) handle_.destroy();
  }

  /// Works until the next pause, and returns whether it is done. One that has thrown is of no use.
  bool run() {
    std::unique_ptr<Job>& awaited = handle_.promise().awaited;
    while (!handle_.done()) {
      if (awaited && !awaited->run()) return false;
      awaited = nullptr;
      handle_.resume();
      if (!awaited) break;
    }
    return handle_.done();
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  explicit Job(Handle handle) : handle_(handle) {}

  Handle handle_;
};

/// What a job may still spend before it pauses.
struct Budget {
  double steps = 0;

  /// Calls work(i) for each i in [0, n) on all threads, each once its cost(i) in steps is there.
  Job for_each(size_t n, std::function<void(size_t)> work, std::function<double(size_t)> cost) {
    for (size_t first = 0, end = 0;; first = end) {
      for (; end < n && cost(end) <= steps; ++end) steps -= cost(end);
      parallel_for(end - first, [&](size_t i) { work(first + i); });
      if (end == n) co_return;
      co_yield Job::Pause();
    }
  }

  /// The same, for items of equal cost.
  Job for_each(size_t n, std::function<void(size_t)> work, double cost = 1) {
    return for_each(n, std::move(work), [cost](size_t /*i*/) { return cost; });
  }
};

}  // namespace faiss_aps
