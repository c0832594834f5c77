// Answers, surveys and audits one query at a time, on one thread.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "faiss_aps/statistics.h"
#include "faiss_ext/list_scanner.h"
#include "faiss_ext/monitor.h"
#include "faiss_ext/probe/stop_rules.h"

namespace faiss_aps {

struct Hit {
  float distance;  ///< as FAISS reports it
  Position position;
};

/// What all queries of one call share.
struct Request {
  probe::Wanted wanted;
  probe::Goal goal{};
  bool exact = false;
  bool learning = false;
  size_t least_lists = 1;
  ListScanner::Options scan;
};

/// What steers the searches of one index.
struct Steering {
  probe::Caps caps;
  probe::Tuner tuner;
  float longest = 0;  ///< see ListShapes::longest; fixed at each calibration
};

/// Reusable: it holds all the buffers that a query needs.
class Searcher {
 public:
  Searcher(const ListStore& store, Steering& steering, Monitor& monitor)
      : store_(store), steering_(steering), monitor_(monitor), scanner_(store) {}

  /// The hits, best first, last until the next call. Without `detailed`, `stats` may lack
  /// estimates.
  std::span<const Hit> search(const float* query, const Request& request, bool detailed,
                              QueryStats& stats);

  probe::Survey survey(const float* query, probe::Wanted depth, ListScanner::Options options);

 private:
  const probe::Frontier& run(const float* query, probe::Wanted wanted, probe::StopRule& rule,
                             size_t least_lists, const ListScanner::Options& options,
                             bool in_order = true);
  double work(const probe::Frontier& frontier) const;
  double audit(const float* query, const Request& request, QueryStats& stats);

  const ListStore& store_;
  Steering& steering_;
  Monitor& monitor_;
  ListScanner scanner_;
  probe::ProbeLoop loop_;
  probe::YieldRule rule_;
  probe::Results results_;
  std::vector<Hit> hits_;
  size_t served_ = 0;
};

}  // namespace faiss_aps
