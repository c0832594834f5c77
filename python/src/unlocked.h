// Running C++ without the GIL, in a way that Ctrl-C can stop.
#pragma once

#include <absl/functional/function_ref.h>
#include <nanobind/nanobind.h>

#include <chrono>

namespace faiss_aps::python {

/// Often enough for Ctrl-C to feel prompt, and seldom enough that waiting for the GIL costs little.
inline constexpr std::chrono::milliseconds kSignalInterval{100};

/// The time for which a thread has let go of the GIL.
class Unlocked {
 public:
  /// Runs `work` without the GIL. Throws what a signal handler raised, or else what `work` threw.
  static void run(absl::FunctionRef<void(Unlocked&)> work);

  /// The same for work that neither throws nor can be stopped. A signal handler may call it.
  static void briefly(absl::FunctionRef<void()> work);

  /// Runs Python's signal handlers now and then, and tells whether one has raised an exception.
  bool interrupted();

  /// Lets Ctrl-C stop FAISS's own loops too, for the rest of this thread's call. They stop wherever
  /// they are, so this is only for calls that then leave nothing half done.
  static void allow_stock_interrupts();

  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  struct StockCallback;

  Unlocked() = default;
  ~Unlocked() = default;
  void take_gil();

  PyThreadState* thread_ = PyEval_SaveThread();
  std::chrono::steady_clock::time_point checked_ = std::chrono::steady_clock::now();
  bool interrupted_ = false;
  bool stock_interrupts_ = false;
};

}  // namespace faiss_aps::python
