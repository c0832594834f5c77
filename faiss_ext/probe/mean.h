#pragma once

#include <algorithm>
#include <cmath>

namespace faiss_aps::probe {

/// The mean of a sample, and its standard error.
struct SampleMean {
  double mean = 0;
  double error = 0;
};

class Mean {
 public:
  void add(double x, double times = 1) {
    n_ += times;
    sum_ += times * x;
    squares_ += times * x * x;
  }

  SampleMean estimate() const {
    const double mean = sum_ / std::max(n_, 1.0);
    return {mean, std::sqrt(std::max(0.0, squares_ - sum_ * mean)) / std::max(n_, 1.0)};
  }

 private:
  double n_ = 0;
  double sum_ = 0;
  double squares_ = 0;
};

}  // namespace faiss_aps::probe
