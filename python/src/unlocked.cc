#include "python/src/unlocked.h"

#include <faiss/impl/AuxIndexStructures.h>
#include <faiss_aps/cancel.h>
#include <unistd.h>

#include <exception>
#include <memory>
#include <stdexcept>
#include <typeinfo>

namespace faiss_aps::python {
namespace {

thread_local Unlocked* current = nullptr;

}  // namespace

// FAISS has one callback for the process. Where the `faiss` module shares our FAISS, its callback
// goes on serving the threads that are not in a call of ours.
struct Unlocked::StockCallback final : faiss::InterruptCallback {
  std::unique_ptr<InterruptCallback> earlier;

  static void install() {
    const InterruptCallback* present = instance.get();
    if (present != nullptr && typeid(*present) == typeid(StockCallback)) return;
    auto ours = std::make_unique<StockCallback>();
    ours->earlier = std::move(instance);
    instance = std::move(ours);
  }

  bool want_interrupt() override {
    if (current == nullptr) return earlier && earlier->want_interrupt();
    return current->stock_interrupts_ && current->interrupted();
  }
};

void Unlocked::allow_stock_interrupts() { current->stock_interrupts_ = true; }

void Unlocked::run(absl::FunctionRef<void(Unlocked&)> work) {
  // A handler runs in the middle of a call, whose locks it would wait for without end.
  if (current != nullptr) {
    throw std::runtime_error(
        "a signal handler cannot use faiss_aps while it interrupts one of its calls: set a flag or "
        "raise an exception there, and do the work afterwards");
  }
  StockCallback::install();
  Unlocked unlocked;
  current = &unlocked;
  std::exception_ptr failure;
  try {
    const CancelScope scope([&unlocked] { return unlocked.interrupted(); });
    work(unlocked);
  } catch (...) {
    failure = std::current_exception();
  }
  current = nullptr;
  unlocked.take_gil();
  if (unlocked.interrupted_) throw nanobind::python_error();
  if (failure) std::rethrow_exception(failure);
}

void Unlocked::briefly(absl::FunctionRef<void()> work) {
  Unlocked unlocked;
  work();
  unlocked.take_gil();
}

bool Unlocked::interrupted() {
  if (interrupted_) return true;
  const auto now = std::chrono::steady_clock::now();
  if (now - checked_ < kSignalInterval) return false;
  checked_ = now;
  if (gettid() != getpid()) return false;  // Only the main thread runs handlers.
  take_gil();
  interrupted_ = PyErr_CheckSignals() != 0;
  thread_ = PyEval_SaveThread();
  return interrupted_;
}

void Unlocked::take_gil() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // Python is exiting, and ends a daemon thread by unwinding it, which would abort the process
    // further up. So the thread sleeps instead, as Python 3.14 makes it do.
    for (;;) pause();
  }
}

}  // namespace faiss_aps::python
