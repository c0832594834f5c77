// Routine audits that wait for the background worker.
#pragma once

#include <atomic>
#include <vector>

#include "faiss_ext/runtime/background.h"
#include "faiss_ext/search/searcher.h"

namespace faiss_aps {

/// A query that has been answered, and is still to be audited.
struct DeferredAudit {
  std::vector<float> query;
  Request request;  ///< with no filter and no observer, which may not outlive their call
};

/// Thread-safe, but for serve_with().
class AuditQueue {
 public:
  /// Enough for the audits of the 4,000 queries that may come during a round of maintenance.
  /// Threads that found room at the same moment may each add one more.
  static constexpr size_t kCapacity = 16;

  /// Names the worker to wake, or null. No search may be running.
  void serve_with(Background* worker) {
    worker_ = worker;
    take();
  }

  /// If not, callers audit their own queries, so a slow worker never weakens the promise.
  bool has_room() const { return worker_ != nullptr && size_ < kCapacity && worker_->running(); }

  /// Needs has_room().
  void push(std::span<const float> query, const Request& request) {
    DeferredAudit audit{{query.begin(), query.end()},
                        {.wanted = request.wanted,
                         .goal = request.goal,
                         .mode = probe::Mode::auditing,
                         .label = request.label,
                         .min_lists = request.min_lists}};
    {
      const MutexLock lock(mutex_);
      waiting_.push_back(std::move(audit));
      size_ = waiting_.size();
    }
    worker_->wake_for_errands();
  }

  /// Empties the queue, and returns what it held, oldest first.
  std::vector<DeferredAudit> take() {
    const MutexLock lock(mutex_);
    size_ = 0;
    return std::exchange(waiting_, {});
  }

 private:
  Background* worker_ = nullptr;
  Mutex mutex_;
  std::vector<DeferredAudit> waiting_ ABSL_GUARDED_BY(mutex_);
  std::atomic<size_t> size_ = 0;  // of waiting_, so that a query need not lock to ask
};

}  // namespace faiss_aps
