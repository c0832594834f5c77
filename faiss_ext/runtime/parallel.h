// A parallel loop from which exceptions get out.
#pragma once

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>

#include "faiss_ext/runtime/lock.h"

namespace faiss_aps {

/// Calls work(first, end) on pieces of [0, n), each at most `piece` long. One piece starts no
/// thread.
template <class Work>
void parallel_pieces(size_t n, size_t piece, Work work) {
  const size_t pieces = (n + piece - 1) / piece;
  if (pieces <= 1 || omp_get_max_threads() == 1) {
    for (size_t first = 0; first < n; first += piece) work(first, std::min(n, first + piece));
    return;
  }
  std::exception_ptr failure;
  std::atomic<bool> failed = false;
  const Hold* const holds = Hold::current();
#pragma omp parallel for schedule(dynamic)
  for (size_t i = 0; i < pieces; ++i) {
    try {
      const Hold borrowed(holds);
      if (!failed) work(i * piece, std::min(n, (i + 1) * piece));
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

/// Calls work(i) for each i in [0, n).
template <class Work>
void parallel_for(size_t n, Work work) {
  parallel_pieces(n, 1, [&](size_t i, size_t /*end*/) { work(i); });
}

/// Limits the OpenMP threads that the calling thread starts, until the end of the scope.
class ThreadLimit {
 public:
  /// 0 sets no limit.
  explicit ThreadLimit(int most)
      : before_(omp_get_max_threads()), lowered_(most > 0 && most < before_) {
    if (lowered_) omp_set_num_threads(most);
  }
  ~ThreadLimit() {
    if (lowered_) omp_set_num_threads(before_);
  }
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;

 private:
  int before_;
  bool lowered_;
};

}  // namespace faiss_aps
