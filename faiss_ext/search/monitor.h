// Running statistics of an index's searches.
#pragma once

#include <cstddef>
#include <deque>

#include "faiss_ext/runtime/lock.h"
#include "faiss_ext/search/searcher.h"

namespace faiss_aps {

/// Thread-safe.
class Monitor {
 public:
  void record(const Account& account, size_t k, float target);
  size_t last_k() const;

  /// The share of the lists that a stock search of the audited queries needs; 0 if few were.
  float stock_share(float recall) const;

  /// Fills in all that is about searches.
  void report(Statistics& out) const;

 private:
  // A mean that forgets: it halves its weight when that gets large.
  struct Recent {
    double sum = 0;
    double weight = 0;

    void add(double x, double most_weight, double times = 1);
    float mean() const { return weight > 0 ? static_cast<float>(sum / weight) : 0; }
  };

  mutable Mutex mutex_;
  size_t queries_ = 0;
  size_t last_k_ = 0;
  size_t audits_ = 0;
  size_t capped_ = 0;
  size_t invalid_ = 0;
  Recent target_, estimate_, dimension_, lists_, vectors_, reranked_, work_, audit_work_;
  std::deque<float> audited_;
  std::deque<float> stock_shares_;
};

}  // namespace faiss_aps
