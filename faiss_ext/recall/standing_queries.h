// A sample of the data, used as queries, whose exact neighbours are kept current as vectors pass
// through the index. They tell an index with lossy codes its true recall, without the originals.
#pragma once

#include <faiss/MetricType.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "faiss_ext/scan/router.h"

namespace faiss_aps {

struct StandingQuery {
  std::vector<uint8_t> vector;  ///< in 8 bits; the query is this, not the vector it was made from
  uint32_t source_checksum = 0;
  std::optional<faiss::idx_t> source;  ///< the id of that vector, which is no neighbour of its own
  bool source_removed = false;         ///< such a query is never saved
  size_t depth = 0;                    ///< the most neighbours that it keeps
  float horizon = 0;                   ///< it knows every live vector with a smaller key
  std::vector<float> keys;             ///< ascending
  std::vector<faiss::idx_t> ids;

  /// How many of its true top k are in `found`, counting ties. It must know k neighbours.
  size_t hits(size_t k, std::span<const faiss::idx_t> found) const;
};

class StandingQueries {
 public:
  struct State {
    std::vector<float> centre;
    std::vector<StandingQuery> queries;
    size_t seen = 0;           ///< live vectors that passed through add()
    std::vector<float> early;  ///< the first vectors, until there are enough to sample
    std::vector<faiss::idx_t> early_ids;
  };

  StandingQueries(size_t d, bool by_direction, State state);

  /// Small writes wait, to share one pass over the queries. This copy has followed them all.
  StandingQueries caught_up() const;

  /// Without the queries that were made from vectors since removed.
  State saved() const;

  /// Needs caught_up().
  const State& state() const { return state_; }

  /// Whether nearly all of an index of this size passed through add().
  bool saw_all(size_t vectors) const;

  /// Whether there are enough queries too.
  bool speak_for(size_t vectors) const;

  /// Writes query i, of d floats.
  void get(size_t i, float* out) const;

  /// Takes a new sample. For an empty index only: nobody knows the vectors that came before.
  void seed(size_t n, const float* x);

  /// `before` is the size of the index without these.
  void add(size_t n, const float* x, const faiss::idx_t* ids, size_t before);
  void remove(std::span<const faiss::idx_t> ids);
  void rename(const std::function<faiss::idx_t(faiss::idx_t)>& renamed);

  size_t bytes() const;

 private:
  struct Offer {
    uint32_t query;
    size_t row;
    float key;
  };

  void build_router();
  void catch_up();
  void forget(std::span<const faiss::idx_t> ids);
  std::vector<size_t> link_sources(size_t n, const float* x, const faiss::idx_t* ids);
  void meet(size_t n, const float* x, const faiss::idx_t* ids);
  std::vector<Offer> offers(size_t first, size_t end, const float* x,
                            std::span<const float> limits) const;

  size_t d_;
  bool by_direction_;
  State state_;
  std::vector<faiss::idx_t> gone_;  // removals that wait; they come before the adds that wait
  std::vector<float> waiting_;
  std::vector<faiss::idx_t> waiting_ids_;
  std::optional<scan::Router> router_;
  std::vector<float> lengths2_;  // of the queries, for inner product
};

}  // namespace faiss_aps
