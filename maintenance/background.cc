#include "maintenance/background.h"

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>

#include "maintenance/gate.h"

namespace faiss_aps::maintenance {
namespace {

thread_local bool is_worker = false;

// Each step of each worker reads this, and fork() writes it, so no child inherits a lock that a
// worker holds.
struct ForkGuard {
  std::unique_ptr<Gate> gate = std::make_unique<Gate>();
  std::unique_lock<std::shared_mutex> forking;

  static ForkGuard& get() {
    static ForkGuard& guard = *[] {
      pthread_atfork([] { get().forking = get().gate->write(); },
                     [] { std::exchange(get().forking, {}); },
                     [] {  // The old gate may have waiters that no longer exist.
                       get().forking.release();
                       std::ignore = std::exchange(get().gate, std::make_unique<Gate>()).release();
                     });
      return new ForkGuard;  // Workers may outlive static objects.
    }();
    return guard;
  }
};

}  // namespace

struct Background::Worker {
  pid_t process = getpid();
  std::mutex mutex;
  std::condition_variable_any woken;
  bool has_work = true;
  std::jthread thread;

  void run(const std::stop_token& stop, const std::function<bool()>& step) {
    // Queries change what is worth doing, and they wake nobody.
    constexpr auto kLookAgain = std::chrono::seconds(1);
    is_worker = true;
    while (!stop.stop_requested()) {
      {
        std::unique_lock lock(mutex);
        woken.wait_for(lock, stop, kLookAgain, [this] { return std::exchange(has_work, false); });
      }
      for (bool more = true; more && !stop.stop_requested();) {
        const auto no_fork = ForkGuard::get().gate->read();
        more = step();
      }
    }
  }
};

Background::Background(std::function<bool()> step) : worker_(std::make_unique<Worker>()) {
  ForkGuard::get();
  worker_->thread = std::jthread([worker = worker_.get(), step = std::move(step)](
                                     const std::stop_token& stop) { worker->run(stop, step); });
}

Background::~Background() {
  if (!running()) std::ignore = worker_.release();  // There is no thread to join.
}

bool Background::running() const { return worker_->process == getpid(); }

bool Background::is_caller() { return is_worker; }

void Background::wake() {
  const std::scoped_lock lock(worker_->mutex);
  worker_->has_work = true;
  worker_->woken.notify_one();
}

}  // namespace faiss_aps::maintenance
