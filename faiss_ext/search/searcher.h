// Answers, ground-truth searches and audits one query at a time, on one thread.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "faiss_aps/statistics.h"
#include "faiss_ext/recall/prober.h"
#include "faiss_ext/recall/stop_rules.h"
#include "faiss_ext/runtime/lock.h"
#include "faiss_ext/search/link_rule.h"
#include "faiss_ext/store/storage.h"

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
  probe::Goal goal{};  ///< against the distances that the index reports
  bool exact = false;
  probe::Mode mode = probe::Mode::calibrated;
  uint32_t label = 0;  ///< see probe::label_code
  size_t min_lists = 1;
  probe::Ways* ways = nullptr;         ///< if set, it may walk where that is quicker
  std::optional<probe::Setting> walk;  ///< if set, it walks just so, whatever the goal
  ListScanner::Options scan;
  SearchObserver* observer = nullptr;
  std::pair<size_t, size_t> share{0, 1};  ///< of the lists, if it reads all: part i of n

  bool reads_all(const ListStore& store) const {
    return exact && scan.max_vectors >= store.shapes().vectors();
  }
};

/// What the last query did. For work, see ListScanner::work.
struct Account {
  static constexpr size_t kStockSample = 10;

  QueryStats stats;
  size_t estimate_weight = 0;  ///< the queries that its estimates stand for; 0 if it made none
  double work = 0;
  double audit_work = 0;
  bool owes_audit = false;  ///< see probe::Plan::deferred
  /// After a plain audit: the share of the lists that a stock search needs for each of kStockSample
  /// true answers.
  std::vector<float> stock_shares;
};

/// Reusable: it holds all the buffers that a query needs.
class Searcher {
 public:
  explicit Searcher(const ListStore& store);

  /// The hits, best first, last until the next call. Estimates take time: without `detailed`, only
  /// some queries make them.
  std::span<const Hit> search(probe::Controller& controller, const float* query, Request request,
                              bool detailed);
  Account& account() { return account_; }

  /// See Route::expect. SearcherPool::lend ends it.
  void expect(std::span<const float> queries) { scanner_.route().expect(queries); }

  /// For `reach`, see probe::GroundTruthRule.
  probe::GroundTruth ground_truth(const RecallModel& model, const float* query, probe::Wanted depth,
                                  float reach, ListScanner::Options options);
  /// What a walk for k would need, from one that goes far beyond that.
  probe::Trace trace_walk(const RecallModel& model, const float* query, size_t k,
                          ListScanner::Options options);

 private:
  probe::StopRule& begin_rule(probe::Controller& controller, Request& request);
  const probe::Frontier& run(const RecallModel& model, const float* query, const Request& request,
                             probe::StopRule& rule);
  bool teaches(probe::Mode mode, bool audited) const;
  void learn(probe::Controller& controller, const float* query, const Request& request);
  probe::Audit audit(const RecallModel& model, const float* query, Request request);
  void learn_walk(const Request& request);
  probe::Audit audit_walk(probe::Wanted wanted);
  void note_stock_shares(probe::Kind kind, std::span<const probe::Neighbour> answers);

  const ListStore& store_;
  float certain_epsilon_;
  ListScanner scanner_;
  probe::ProbeLoop loop_;
  probe::YieldRule rule_;
  LinkRule link_rule_{scanner_, rule_};
  probe::Results results_;
  probe::GroundTruth seen_;  // by the last search, in case it is an audit
  std::vector<Hit> hits_;
  Account account_;
  size_t served_ = 0;
};

/// Keeps searchers between calls, so that a query allocates nothing. Thread-safe.
class SearcherPool final : public Prober {
 public:
  explicit SearcherPool(const Storage& storage) : storage_(storage) {}

  void lend(absl::FunctionRef<void(Searcher&)> work);
  /// Frees those that are idle, with their buffers.
  void release();

  probe::GroundTruth ground_truth(const RecallModel& model, const float* query, probe::Wanted depth,
                                  float reach, std::optional<Position> left_out) override;
  std::vector<faiss::idx_t> search(probe::Controller& controller, const float* query, size_t k,
                                   float target, std::optional<Position> left_out) override;

 private:
  const Storage& storage_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Searcher>> idle_ ABSL_GUARDED_BY(mutex_);
  size_t generation_ ABSL_GUARDED_BY(mutex_) = 0;  // of the storage that they were made for
};

}  // namespace faiss_aps
