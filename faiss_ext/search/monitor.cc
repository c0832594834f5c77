#include "faiss_ext/search/monitor.h"

#include <algorithm>
#include <boost/math/statistics/univariate_statistics.hpp>
#include <cmath>
#include <vector>

namespace faiss_aps {
namespace {

constexpr double kRecentQueries = 1000;
constexpr size_t kRecentAudits = 500;
constexpr size_t kRecentAnswers = 5000;

AuditedRecall summarise(std::vector<float> recalls) {
  const size_t n = recalls.size();
  if (n == 0) return {};
  std::ranges::sort(recalls);
  const float mean = boost::math::statistics::mean(recalls);
  // As if there had been one more query, far from the mean: a few perfect audits prove little.
  const auto count = static_cast<float>(n);
  const float variance = boost::math::statistics::variance(recalls) + 0.25F / count;
  const float reach = 1.96F * std::sqrt(variance / count);
  return {n,
          mean,
          std::max(0.0F, mean - reach),
          std::min(1.0F, mean + reach),
          recalls[n / 10],
          recalls[n / 2]};
}

}  // namespace

void Monitor::Recent::add(double x, double most_weight, double times) {
  if (weight >= most_weight) {
    sum /= 2;
    weight /= 2;
  }
  sum += times * x;
  weight += times;
}

size_t Monitor::last_k() const {
  const MutexLock lock(mutex_);
  return last_k_;
}

void Monitor::record(const Account& account, size_t k, float target) {
  const auto& [stats, estimate_weight, work, audit_work, stock_shares] = account;
  const MutexLock lock(mutex_);
  last_k_ = k;
  ++queries_;
  if (stats.status == QueryStatus::invalid_query) {
    ++invalid_;
    return;
  }
  capped_ += static_cast<size_t>(stats.status == QueryStatus::capped);
  target_.add(target, kRecentQueries);
  lists_.add(static_cast<double>(stats.lists), kRecentQueries);
  vectors_.add(static_cast<double>(stats.vectors_read), kRecentQueries);
  reranked_.add(static_cast<double>(stats.reranked), kRecentQueries);
  constexpr double kLongRun = 20 * kRecentQueries;  // Routine audits are far apart.
  work_.add(work, kLongRun);
  audit_work_.add(audit_work, kLongRun);
  estimate_.add(stats.estimated_recall, kRecentQueries, static_cast<double>(estimate_weight));
  dimension_.add(stats.d_eff, kRecentQueries, static_cast<double>(estimate_weight));
  if (stats.audited_recall) {
    ++audits_;
    audited_.push_back(*stats.audited_recall);
    if (audited_.size() > kRecentAudits) audited_.pop_front();
    stock_shares_.insert(stock_shares_.end(), stock_shares.begin(), stock_shares.end());
    while (stock_shares_.size() > kRecentAnswers) stock_shares_.pop_front();
  }
}

float Monitor::stock_share(float recall) const {
  constexpr size_t kMinAnswers = 200;
  const MutexLock lock(mutex_);
  std::vector<float> shares(stock_shares_.begin(), stock_shares_.end());
  if (shares.size() < kMinAnswers) return 0;
  std::ranges::sort(shares);
  return shares[static_cast<size_t>(recall * static_cast<float>(shares.size() - 1))];
}

void Monitor::report(Statistics& out) const {
  const MutexLock lock(mutex_);
  out.queries = queries_;
  out.audits = audits_;
  out.capped = capped_;
  out.invalid = invalid_;
  if (target_.weight > 0) out.requested_recall = target_.mean();
  if (estimate_.weight > 0) out.estimated_recall = estimate_.mean();
  out.audited = summarise({audited_.begin(), audited_.end()});
  out.d_eff = dimension_.mean();
  out.lists_per_query = lists_.mean();
  out.vectors_per_query = vectors_.mean();
  out.reranked_per_query = reranked_.mean();
  out.audit_work_share = work_.sum > 0 ? audit_work_.mean() / work_.mean() : 0;
}

}  // namespace faiss_aps
