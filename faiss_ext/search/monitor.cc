#include "faiss_ext/search/monitor.h"

#include <algorithm>
#include <vector>

namespace faiss_aps {
namespace {

constexpr double kRecentQueries = 1000;
// New queries get at least 200 audits, so these are all theirs by the time they are confirmed.
constexpr size_t kRecentAnswers = 200 * Account::kStockSample;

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

void Monitor::Totals::add(const Account& account, float its_target) {
  const QueryStats& stats = account.stats;
  ++queries;
  if (stats.status == QueryStatus::invalid_query) {
    ++invalid;
    return;
  }
  capped += static_cast<size_t>(stats.status == QueryStatus::capped);
  audits += static_cast<size_t>(stats.audited_recall.has_value());
  target.add(its_target, kRecentQueries);
  lists.add(static_cast<double>(stats.lists), kRecentQueries);
  vectors.add(static_cast<double>(stats.vectors_read), kRecentQueries);
  walked.add(stats.followed > 0 ? 1 : 0, kRecentQueries);
  reranked.add(static_cast<double>(stats.reranked), kRecentQueries);
  constexpr double kLongRun = 20 * kRecentQueries;  // Routine audits are far apart.
  work.add(account.work, kLongRun);
  audit_work.add(account.audit_work, kLongRun);
  estimate.add(stats.estimated_recall, kRecentQueries,
               static_cast<double>(account.estimate_weight));
  dimension.add(stats.d_eff, kRecentQueries, static_cast<double>(account.estimate_weight));
}

void Monitor::record(const Account& account, uint32_t label, size_t k, float target) {
  const MutexLock lock(mutex_);
  last_k_ = k;
  all_.add(account, target);
  Totals& own = by_label_[label];
  own.add(account, target);
  own.used = all_.queries;
  probe::forget_least_used(by_label_);
  keep_stock_shares(account);
}

void Monitor::record_audit(const Account& account, uint32_t label) {
  const auto count_in = [&](Totals& totals) {
    ++totals.audits;
    totals.audit_work.sum += account.work + account.audit_work;  // All of it is extra.
  };
  const MutexLock lock(mutex_);
  count_in(all_);
  if (const auto own = by_label_.find(label); own != by_label_.end()) count_in(own->second);
  keep_stock_shares(account);
}

void Monitor::keep_stock_shares(const Account& account) {
  stock_shares_.insert(stock_shares_.end(), account.stock_shares.begin(),
                       account.stock_shares.end());
  while (stock_shares_.size() > kRecentAnswers) stock_shares_.pop_front();
}

float Monitor::stock_share(float recall) const {
  constexpr size_t kMinAnswers = 200;
  const MutexLock lock(mutex_);
  std::vector<float> shares(stock_shares_.begin(), stock_shares_.end());
  if (shares.size() < kMinAnswers) return 0;
  std::ranges::sort(shares);
  // Audits do not see the farthest answers: up to a quarter of those that a search may miss.
  const float seen = 1 - 0.75F * (1 - recall);
  return shares[static_cast<size_t>(seen * static_cast<float>(shares.size() - 1))];
}

void Monitor::report(std::optional<uint32_t> label, Statistics& out) const {
  const MutexLock lock(mutex_);
  if (label && !by_label_.contains(*label)) return;
  const Totals& totals = label ? by_label_.at(*label) : all_;
  out.queries = totals.queries;
  out.audits = totals.audits;
  out.capped = totals.capped;
  out.invalid = totals.invalid;
  if (totals.target.weight > 0) out.requested_recall = totals.target.mean();
  if (totals.estimate.weight > 0) out.estimated_recall = totals.estimate.mean();
  out.d_eff = totals.dimension.mean();
  out.lists_per_query = totals.lists.mean();
  out.vectors_per_query = totals.vectors.mean();
  out.walked_share = totals.walked.mean();
  out.reranked_per_query = totals.reranked.mean();
  out.audit_work_share = totals.work.sum > 0 ? totals.audit_work.mean() / totals.work.mean() : 0;
}

}  // namespace faiss_aps
