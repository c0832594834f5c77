// A sample of the live vectors, used as queries, whose neighbours are kept current as vectors pass
// through the index. They tell an index with lossy codes its true recall, without the originals.
//
// It is a priority sample. Each vector draws a priority as it arrives, and is a query while that is
// above the index's size / 1000. So no order of arrival or removal favours any vector.
#pragma once

#include <faiss/MetricType.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "faiss_ext/recall/coded_index.h"
#include "faiss_ext/recall/neighbours.h"

namespace faiss_aps {

struct StandingQuery {
  std::vector<uint8_t> vector;  ///< in 8 bits; the query is this, not the vector it was made from
  faiss::idx_t source = 0;      ///< the id of that vector, which is no neighbour of its own
  float priority = 0;
  float weight = 0;  ///< the vectors that it stands for: the highest bar that its priority passed
  Neighbours met;    ///< of those that came with it or later, by their exact distances
  Neighbours unmet;  ///< of the others, whose originals were gone, by the distances of their codes
};

class StandingQueries {
 public:
  struct State {
    std::vector<float> centre;
    std::vector<StandingQuery> queries;  ///< oldest first
    size_t seen = 0;                     ///< live vectors that passed through add()
    uint64_t arrivals = 0;               ///< all that ever did
    std::vector<float> early;            ///< from an older file: vectors that are yet to be added
    std::vector<faiss::idx_t> early_ids;
  };

  /// New queries, for vectors that an index is about to get.
  struct Draw {
    std::vector<StandingQuery> queries;
    std::vector<size_t> rows;  ///< of each one's source
    size_t size = 0;           ///< of the index with them
  };

  StandingQueries(size_t d, bool by_direction, State state);

  /// Small writes wait, to share one pass over the queries. This copy has followed them all.
  /// Only the queries that are `wanted` keep their neighbours, which are most of the bytes.
  StandingQueries flushed(const std::function<bool(const StandingQuery&)>& wanted) const;

  /// Lags behind the writes that wait.
  const State& state() const { return state_; }
  State saved() const;

  /// All vectors that were ever added, and those of them that were removed.
  uint64_t changes() const { return 2 * state_.arrivals - state_.seen; }

  /// Whether there are enough queries, and nearly all of an index of this size passed through
  /// add().
  bool speak_for(size_t vectors) const;

  /// Writes a query's d floats.
  void get(const StandingQuery& query, float* out) const;

  /// Before `index` gets the vectors. Changes nothing that is saved.
  Draw draw(size_t n, const float* x, const faiss::idx_t* ids, const CodedIndex& index);

  /// Once it has them, and has lost any that they replace.
  void add(size_t n, const float* x, const faiss::idx_t* ids, Draw drawn);
  void remove(std::span<const faiss::idx_t> ids);
  void rename(const std::function<faiss::idx_t(faiss::idx_t)>& renamed);

  /// What these will be once `ours` has the vectors of `theirs`, with `add_id` added to their ids.
  StandingQueries merged(const CodedIndex& ours, const StandingQueries& other,
                         const CodedIndex& theirs, faiss::idx_t add_id) const;

  size_t bytes() const;

 private:
  void flush();
  void thin(size_t vectors);
  void forget(std::span<const faiss::idx_t> ids);
  void look_back(std::span<StandingQuery> queries, const CodedIndex& index,
                 faiss::idx_t add_id) const;
  void meet(size_t n, const float* x, const faiss::idx_t* ids, std::span<const size_t> own_rows);

  size_t d_;
  bool by_direction_;
  State state_;
  std::vector<faiss::idx_t> gone_;  // removals that wait; they come before the adds that wait
  std::vector<float> waiting_;
  std::vector<faiss::idx_t> waiting_ids_;
};

}  // namespace faiss_aps
