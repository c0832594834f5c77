// Runs the queries of one call on all threads, and counts what they did.
#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>

#include "faiss_ext/recall/fidelity.h"
#include "faiss_ext/search/audit_queue.h"
#include "faiss_ext/search/filter_names.h"
#include "faiss_ext/search/monitor.h"

namespace faiss_aps {

/// The queries of one call, and what is wanted of them.
struct Batch {
  size_t n;
  const float* queries;
  Request request;
  size_t k;      ///< at which recall is judged
  float target;  ///< as the user named it
  const faiss::IDSelector* selector = nullptr;
  QueryStats* stats = nullptr;  ///< n entries, or null
};

/// Thread-safe.
class BatchRunner {
 public:
  using Sink = absl::FunctionRef<void(size_t row, std::span<const Hit>)>;

  BatchRunner(const Storage& storage, SearcherPool& searchers)
      : storage_(storage), searchers_(searchers) {}

  /// Gives each query's hits to `sink`, on any thread.
  void run(Batch batch, probe::Controller& controller, const Fidelity& fidelity, Sink sink);

  /// Makes an audit that run() has left in deferred().
  void audit(const DeferredAudit& audit, probe::Controller& controller);

  AuditQueue& deferred() { return deferred_; }
  const Monitor& monitor() const { return monitor_; }

 private:
  std::span<const Hit> run_one(const Batch& batch, size_t row, probe::Controller& controller,
                               Searcher& searcher);
  void run_shared(const Batch& batch, probe::Controller& controller, Sink sink, Account& sum);

  const Storage& storage_;
  SearcherPool& searchers_;
  Monitor monitor_;
  AuditQueue deferred_;
  FilterNames filter_names_;
  std::atomic<uint64_t> batches_ = 0;
};

}  // namespace faiss_aps
