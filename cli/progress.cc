#include "cli/progress.h"

#include <absl/strings/str_format.h>
#include <unistd.h>

#include <iostream>
#include <utility>

namespace faiss_aps::cli {
namespace {

void show(const std::string& line) {
  if (isatty(STDERR_FILENO) == 1) std::cerr << "\r\033[K" << line << std::flush;
}

}  // namespace

Progress::Progress(std::string step) : step_(std::move(step)) { show(step_ + " ..."); }

Progress::~Progress() { show(""); }

void Progress::operator()(double done) const {
  constexpr int kWidth = 30;
  show(absl::StrFormat("%s [%-*s] %3.0f%%", step_, kWidth,
                       std::string(static_cast<size_t>(done * kWidth), '#'), 100 * done));
}

}  // namespace faiss_aps::cli
