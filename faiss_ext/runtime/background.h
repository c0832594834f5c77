// The background worker: a thread that works when woken, and rests across a fork.
#pragma once

#include <functional>
#include <memory>

namespace faiss_aps {

/// Runs a step again and again while it has work. A forked child does not have the thread.
class Background {
 public:
  /// `step` returns whether there is more to do. `errands` is brief work, which comes before each
  /// step and can be asked for alone. Neither may throw.
  Background(std::function<bool()> step, std::function<void()> errands);
  ~Background();
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;

  /// False in a forked child.
  bool running() const;
  void wake();
  void wake_for_errands();

  /// For a forked child, which has only the thread that forked.
  static void forget_other_threads();

 private:
  struct Worker;
  std::unique_ptr<Worker> worker_;
};

}  // namespace faiss_aps
