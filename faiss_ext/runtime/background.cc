#include "faiss_ext/runtime/background.h"

#include <absl/functional/function_ref.h>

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
bool step_unless_paused(absl::FunctionRef<bool()> step) {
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
  bool has_work = false;
  bool has_errands = false;
  std::jthread thread;

  void run(const std::stop_token& stop, const std::function<bool()>& step,
           const std::function<void()>& errands) {
    // Queries change what is worth doing, and they ask for no step. Nor does the end of a pause.
    constexpr auto kLookAgain = std::chrono::seconds(1);
    using Clock = std::chrono::steady_clock;
    for (Clock::time_point next_look = Clock::now();;) {
      bool wants_step = false;
      {
        std::unique_lock lock(mutex);
        woken.wait_until(lock, stop, next_look, [this] { return has_work || has_errands; });
        has_errands = false;
        wants_step = std::exchange(has_work, false) || Clock::now() >= next_look;
      }
      if (stop.stop_requested()) return;
      const bool more = step_unless_paused([&] {
        errands();
        return wants_step && step();
      });
      if (wants_step) next_look = more ? Clock::now() : Clock::now() + kLookAgain;
    }
  }

  void raise(bool& flag) {
    const std::scoped_lock lock(mutex);
    flag = true;
    woken.notify_one();
  }
};

Background::Background(std::function<bool()> step, std::function<void()> errands)
    : worker_(std::make_unique<Worker>()) {
  worker_->thread =
      std::jthread([worker = worker_.get(), step = std::move(step), errands = std::move(errands)](
                       const std::stop_token& stop) { worker->run(stop, step, errands); });
}

Background::~Background() {
  if (!running()) std::ignore = worker_.release();  // There is no thread to join.
}

bool Background::running() const { return worker_->process == process_generation(); }

void Background::wake() { worker_->raise(worker_->has_work); }

void Background::wake_for_errands() { worker_->raise(worker_->has_errands); }

}  // namespace faiss_aps
