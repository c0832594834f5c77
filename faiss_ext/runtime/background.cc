#include "faiss_ext/runtime/background.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>

#include "faiss_aps/maintenance.h"
#include "faiss_ext/runtime/fork.h"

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

}  // namespace

void pause_background() {
  ++own_pauses;
  ++pauses;
  for (int busy = at_work; busy > 0; busy = at_work) at_work.wait(busy);
}

void resume_background() {
  if (own_pauses == 0) return;
  --own_pauses;
  --pauses;
}

void Background::forget_other_threads() {
  at_work = 0;
  pauses = own_pauses;
}

struct Background::Worker {
  uint32_t process = process_generation();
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
  worker_->thread = std::jthread([worker = worker_.get(), step = std::move(step)](
                                     const std::stop_token& stop) { worker->run(stop, step); });
}

Background::~Background() {
  if (!running()) std::ignore = worker_.release();  // There is no thread to join.
}

bool Background::running() const { return worker_->process == process_generation(); }

void Background::wake() {
  const std::scoped_lock lock(worker_->mutex);
  worker_->has_work = true;
  worker_->woken.notify_one();
}

}  // namespace faiss_aps
