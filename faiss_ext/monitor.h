// Running statistics of an index's searches.
#pragma once

#include <cstddef>
#include <deque>
#include <mutex>

#include "faiss_aps/statistics.h"

namespace faiss_aps {

/// Thread-safe.
class Monitor {
 public:
  /// Estimates take time, so a query without statistics of its own makes one this seldom.
  static constexpr size_t kEstimateOneIn = 16;

  /// `work` and `audit_work` are in the same unit. `estimated` says whether `stats` has estimates.
  void record(const QueryStats& stats, bool estimated, float target, double work,
              double audit_work);

  /// Fills in all that is about searches.
  void report(Statistics& out) const;

 private:
  // A mean that forgets: it halves its weight when that gets large.
  struct Recent {
    double sum = 0;
    double weight = 0;

    void add(double x, double most_weight);
    float mean() const { return weight > 0 ? static_cast<float>(sum / weight) : 0; }
  };

  mutable std::mutex mutex_;
  size_t queries_ = 0;
  size_t audits_ = 0;
  size_t capped_ = 0;
  size_t invalid_ = 0;
  Recent target_, estimate_, dimension_, lists_, vectors_, reranked_, work_, audit_work_;
  std::deque<float> audited_;
};

}  // namespace faiss_aps
