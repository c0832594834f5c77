// One line on a terminal that says what is being done. It prints nothing into a pipe or a file.
#pragma once

#include <string>

namespace faiss_aps::cli {

class Progress {
 public:
  explicit Progress(std::string step);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// Shows a bar for the share that is done.
  void operator()(double done) const;

 private:
  std::string step_;
};

}  // namespace faiss_aps::cli
