// Running statistics of an index's searches.
#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <optional>

#include "faiss_ext/runtime/lock.h"
#include "faiss_ext/search/searcher.h"

namespace faiss_aps {

/// Thread-safe.
class Monitor {
 public:
  void record(const Account& account, uint32_t label, size_t k, float target);
  /// Counts the audit of a query that was recorded before.
  void record_audit(const Account& account, uint32_t label);
  size_t last_k() const;

  /// The share of the lists that a stock search of the audited queries needs; 0 if few were.
  float stock_share(float recall) const;

  /// Fills in the counts and the means, of all searches or of those with a label.
  void report(std::optional<uint32_t> label, Statistics& out) const;

 private:
  // A mean that forgets: it halves its weight when that gets large.
  struct Recent {
    double sum = 0;
    double weight = 0;

    void add(double x, double most_weight, double times = 1);
    float mean() const { return weight > 0 ? static_cast<float>(sum / weight) : 0; }
  };

  struct Totals {
    size_t queries = 0;
    size_t audits = 0;
    size_t capped = 0;
    size_t invalid = 0;
    size_t used = 0;  // the number of its latest query among all
    Recent target, estimate, dimension, lists, vectors, reranked, walked, work, audit_work;

    void add(const Account& account, float its_target);
  };

  void keep_stock_shares(const Account& account) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable Mutex mutex_;
  Totals all_ ABSL_GUARDED_BY(mutex_);
  std::map<uint32_t, Totals> by_label_ ABSL_GUARDED_BY(mutex_);
  size_t last_k_ ABSL_GUARDED_BY(mutex_) = 0;
  std::deque<float> stock_shares_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace faiss_aps
