// Judges lists that do not exist yet, by replaying past queries against them.
//
// A query reads a list if its answers there are worth more than the time. By the query's footprint
// that worth is lambda(size) * exp(margin), the margin being how far the list scores above the stop
// threshold. A list that is skipped costs its worth instead, since recall must be made up
// elsewhere. So costs are compared at equal recall.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "faiss_aps/maintenance.h"
#include "maintenance/history.h"

namespace faiss_aps::maintenance {

/// A set of lists, real or proposed.
struct ListSet {
  const Centroids& centroids;
  const ListShapes& shapes;
};

/// Works out which lists past queries would read.
class QueryReplay {
 public:
  QueryReplay(std::span<const PastQuery> queries, const CapGeometry& geometry,
              const LatencyTable& latency);

  struct Split {
    double readers = 0;  ///< of the parent, among the queries
    double before = 0;   ///< the sum of their costs
    double after = 0;
  };

  /// `children` describes a sample of the parent's vectors.
  Split split(ListSet now, size_t parent, ListSet children) const;

  /// The share of a list's readers that do not read each of the others. With few readers, a half.
  std::vector<double> strangers(ListSet now, size_t list, std::span<const size_t> others) const;

 private:
  double margin(const PastQuery& query, ListSet lists, size_t list) const;

  std::span<const PastQuery> queries_;
  const CapGeometry& geometry_;
  const LatencyTable& latency_;
};

}  // namespace faiss_aps::maintenance
