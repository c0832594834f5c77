// Answers, surveys and audits one query at a time, on one thread.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "faiss_aps/statistics.h"
#include "faiss_ext/probe/stop_rules.h"
#include "faiss_ext/recall/model.h"
#include "faiss_ext/runtime/lock.h"
#include "faiss_ext/search/list_scanner.h"
#include "faiss_ext/store/originals.h"

namespace faiss_aps {

struct Hit {
  float distance;  ///< as FAISS reports it
  Position position;
};

/// Learns which lists searches read. Called from many threads.
class SearchObserver {
 public:
  virtual ~SearchObserver() = default;

  /// `cells` are by rank. `footprint` takes some time, so it is made only if called.
  virtual void saw(const float* query, std::span<const Cell> cells, const probe::Frontier& frontier,
                   absl::FunctionRef<probe::Footprint()> footprint) = 0;
};

/// What all queries of one call share.
struct Request {
  probe::Wanted wanted;
  probe::Goal goal{};  ///< against the keys that the index reports
  bool exact = false;
  bool learning = false;
  size_t least_lists = 1;
  ListScanner::Options scan;
  SearchObserver* observer = nullptr;
};

/// What the last query did. Work is in estimated vectors.
struct Account {
  QueryStats stats;
  size_t estimate_weight = 0;  ///< the queries that its estimates stand for; 0 if it made none
  double work = 0;
  double audit_work = 0;
};

/// Reusable: it holds all the buffers that a query needs.
class Searcher {
 public:
  Searcher(const ListStore& store, const Originals* originals);

  /// The hits, best first, last until the next call. Estimates take time: without `detailed`, only
  /// some queries make them.
  std::span<const Hit> search(Steering& steering, const float* query, const Request& request,
                              bool detailed);
  const Account& account() const { return account_; }

  /// See Route::expect. SearcherPool::lend ends it.
  void expect(std::span<const float> queries) { scanner_.route().expect(queries); }

  /// For `reach`, see probe::SurveyRule.
  probe::Survey survey(const Steering& steering, const float* query, probe::Wanted depth,
                       float reach, ListScanner::Options options);

 private:
  const probe::Frontier& run(const Steering& steering, const float* query, const Request& request,
                             probe::StopRule& rule);
  double work(const probe::Frontier& frontier) const;
  void audit(Steering& steering, const float* query, const Request& request, float yield_left);

  const ListStore& store_;
  float certain_epsilon_;
  ListScanner scanner_;
  probe::ProbeLoop loop_;
  probe::YieldRule rule_;
  probe::Results results_;
  std::vector<Hit> hits_;
  Account account_;
  size_t served_ = 0;
};

/// Keeps searchers between calls, so that a query allocates nothing. Thread-safe.
class SearcherPool {
 public:
  SearcherPool(const ListStore& store, const Originals* originals)
      : store_(store), originals_(originals) {}

  void lend(absl::FunctionRef<void(Searcher&)> work);

  /// Frees those that are idle, with their buffers.
  void release();

 private:
  const ListStore& store_;
  const Originals* originals_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Searcher>> idle_;
};

}  // namespace faiss_aps
