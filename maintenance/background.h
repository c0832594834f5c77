// A thread that works when woken. It is never at work across a fork, and a child does not have it.
#pragma once

#include <functional>
#include <memory>

namespace faiss_aps::maintenance {

class Background {
 public:
  /// `step` returns whether there is more to do. It must not throw.
  explicit Background(std::function<bool()> step);
  ~Background();
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;

  /// False in a forked child.
  bool running() const;
  void wake();

 private:
  struct Worker;
  std::unique_ptr<Worker> worker_;
};

}  // namespace faiss_aps::maintenance
