#include "maintenance/background.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>

#include "faiss_aps/maintenance.h"

namespace faiss_aps {
namespace {

// Each side counts itself in before it looks at the other, so they are never both let through.
std::atomic<int> pauses = 0;
std::atomic<int> at_work = 0;
thread_local int own_pauses = 0;

// Returns false, too, during a pause.
bool step_unless_paused(const std::function<bool()>& step) {
  ++at_work;
  const bool more = pauses == 0 && step();
  --at_work;
  at_work.notify_all();
  return more;
}

// So that no child inherits a lock that a worker holds.
void pause_at_each_fork() {
  [[maybe_unused]] static const int once = pthread_atfork(pause_background, resume_background, [] {
    at_work = 0;
    pauses = --own_pauses;  // The other threads are gone.
  });
}

}  // namespace

void pause_background() {
  pause_at_each_fork();
  ++own_pauses;
  ++pauses;
  for (int busy = at_work; busy > 0; busy = at_work) at_work.wait(busy);
}

void resume_background() {
  if (own_pauses == 0) return;
  --own_pauses;
  --pauses;
}

namespace maintenance {

struct Background::Worker {
  pid_t process = getpid();
  std::mutex mutex;
  std::condition_variable_any woken;
  bool has_work = true;
  std::jthread thread;

  void run(const std::stop_token& stop, const std::function<bool()>& step) {
    // Queries change what is worth doing, and they wake nobody. Nor does the end of a pause.
    constexpr auto kLookAgain = std::chrono::seconds(1);
    while (!stop.stop_requested()) {
      {
        std::unique_lock lock(mutex);
        woken.wait_for(lock, stop, kLookAgain, [this] { return std::exchange(has_work, false); });
      }
      for (bool more = true; more && !stop.stop_requested();) more = step_unless_paused(step);
    }
  }
};

Background::Background(std::function<bool()> step) : worker_(std::make_unique<Worker>()) {
  pause_at_each_fork();
  worker_->thread = std::jthread([worker = worker_.get(), step = std::move(step)](
                                     const std::stop_token& stop) { worker->run(stop, step); });
}

Background::~Background() {
  if (!running()) std::ignore = worker_.release();  // There is no thread to join.
}

bool Background::running() const { return worker_->process == getpid(); }

void Background::wake() {
  const std::scoped_lock lock(worker_->mutex);
  worker_->has_work = true;
  worker_->woken.notify_one();
}

}  // namespace maintenance
}  // namespace faiss_aps
