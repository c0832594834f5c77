// Redraws the progress line from a thread of its own.
#include "cli/report/progress.h"

#include <absl/strings/str_format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <mutex>
#include <utility>

namespace faiss_aps::cli {
namespace {

void show(const std::string& line) { absl::FPrintF(stderr, "\r\033[K%s", line); }

std::string bar(double done) {
  constexpr int kWidth = 30;
  if (done < 0) return "...";
  done = std::min(done, 1.0);
  return absl::StrFormat("[%-*s] %3.0f%%", kWidth,
                         std::string(static_cast<size_t>(done * kWidth), '#'), 100 * done);
}

}  // namespace

Progress::Progress(std::string step) {
  if (isatty(STDERR_FILENO) != 1) return;
  printer_ = std::jthread([this, step = std::move(step)](const std::stop_token& stop) {
    using std::chrono::steady_clock;
    constexpr std::chrono::milliseconds kRepaint(100);
    const steady_clock::time_point start = steady_clock::now();
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any pause;
    do {
      const std::chrono::duration<double> spent = steady_clock::now() - start;
      show(absl::StrFormat("%s %s %.0f s", step, bar(done_), spent.count()));
      pause.wait_for(lock, stop, kRepaint, [] { return false; });
    } while (!stop.stop_requested());
    show("");
  });
}

}  // namespace faiss_aps::cli
