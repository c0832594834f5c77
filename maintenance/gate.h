#pragma once

#include <mutex>
#include <shared_mutex>

namespace faiss_aps::maintenance {

/// Lets in many readers or one writer. A waiting writer holds back new readers, which
/// std::shared_mutex alone does not promise.
class Gate {
 public:
  std::shared_lock<std::shared_mutex> read() {
    const std::scoped_lock turn(turnstile_);
    return std::shared_lock(room_);
  }

  std::unique_lock<std::shared_mutex> write() {
    const std::scoped_lock turn(turnstile_);
    return std::unique_lock(room_);
  }

 private:
  std::mutex turnstile_;
  std::shared_mutex room_;
};

}  // namespace faiss_aps::maintenance
