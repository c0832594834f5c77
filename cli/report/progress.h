// One line on a terminal that says what is being done. It prints nothing into a pipe or a file.
#pragma once

#include <atomic>
#include <cstddef>
#include <string>
#include <thread>

namespace faiss_aps::cli {

/// Shows a step and how long it has run, for as long as it lives. One at a time.
class Progress {
 public:
  explicit Progress(std::string step);

  /// Adds a bar for the share that is done.
  void operator()(double done) const { done_ = done; }
  void operator()(size_t done, size_t all) const {
    done_ = static_cast<double>(done) / static_cast<double>(all);
  }

 private:
  mutable std::atomic<double> done_ = -1;
  std::jthread printer_;  // Training and calibration are single long calls.
};

}  // namespace faiss_aps::cli
