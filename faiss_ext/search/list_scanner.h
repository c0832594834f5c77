// The probe loop's scanner on a real index: estimate all, then re-rank the likely, best first.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "faiss_ext/probe/ground_truth.h"
#include "faiss_ext/search/candidates.h"
#include "faiss_ext/search/matches.h"
#include "faiss_ext/search/route.h"
#include "faiss_ext/search/walker.h"
#include "faiss_ext/store/list_store.h"

namespace faiss_aps {

/// A model of the nanoseconds that a walk takes for each vector that it meets.
double work_per_row(size_t d);

/// Reusable. With an infinite epsilon it computes every distance.
class ListScanner final : public probe::Scanner {
 public:
  struct Options {
    const Filter* filter = nullptr;
    uint32_t filter_name = 0;  ///< see FilterNames
    uint64_t batch = 0;        ///< see Matches::begin
    size_t max_vectors = std::numeric_limits<size_t>::max();
    float max_epsilon = probe::kInfinity;
    std::optional<Position> left_out;
    std::vector<probe::ScoredCandidate>* scored =
        nullptr;  ///< if set, gets the distances that could matter
  };

  ListScanner(const ListStore& store, std::unique_ptr<ListReader> reader)
      : store_(store), reader_(std::move(reader)), route_(store) {
    if (store.links() != nullptr) walker_.emplace(store, route_);
  }

  /// The route must be begun too. `error_scale` multiplies the reader's standard errors.
  void begin(const float* query, const Options& options, float error_scale);

  Route& route() { return route_; }
  const probe::Selectivity& selectivity() const { return matches_.selectivity(); }
  size_t vectors_read() const { return vectors_read_ + (walking_ ? walker_->estimated() : 0); }
  /// Only for an index with links.
  Walker& walker() { return *walker_; }
  size_t followed() const { return walking_ ? walker_->expanded() : 0; }
  /// If not, its walk has fallen short, and only all lists give the answer.
  bool trusts_walk() const { return trusts_walk_; }
  /// A model of the query's time so far, in nanoseconds, and of the part that is for re-ranking.
  double work() const;
  double rerank_work() const;
  size_t reranked() const { return reranked_; }
  bool was_cut() const { return was_cut_; }

  const probe::Setup& setup() const override { return route_.setup(); }
  std::span<const Cell> nearest(size_t count) override { return route_.nearest(count); }
  void scan(std::span<const uint32_t> ranks, float epsilon, probe::Results& results) override;
  void walk(probe::Walk stage, size_t scanned, float epsilon, probe::Results& results) override;
  void rerank_likely(float epsilon, probe::Results& results) override;
  void rerank_rest(probe::Results& results) override;

 private:
  void begin_stage(float epsilon);
  void take_walked(std::span<const Walker::Candidate> found, probe::Results& results);
  void read(uint32_t slot, probe::Results& results);
  void settle(Candidates::Scope scope, float epsilon, probe::Results& results);
  void rerank_in_turn(std::span<const uint32_t> batch, probe::Results& results);
  bool is_new(Position position);
  void rerank(const OpenList& open, uint32_t offset, probe::Results& results,
              probe::Estimate rough = {}, probe::Estimate close = {});

  const ListStore& store_;
  std::unique_ptr<ListReader> reader_;
  Route route_;
  std::optional<Walker> walker_;
  bool walking_ = false;  // whether this query has begun to
  bool walked_ = false;
  bool trusts_walk_ = true;
  std::vector<uint32_t> slots_;    // where a walk last opened each list
  std::vector<Position> offered_;  // by the walk
  bool offered_sorted_ = false;
  Matches matches_;
  Options options_;
  float error_scale_ = 1;
  std::vector<OpenList> open_;  // the lists of this query that may have candidates
  float epsilon_ = 0;           // of the last scan
  bool stage_settled_ = false;
  Candidates candidates_;
  // The slot and offset of matches that need no estimate.
  std::vector<std::pair<uint32_t, uint32_t>> scattered_;
  size_t lists_read_ = 0;
  size_t vectors_read_ = 0;
  size_t reranked_ = 0;
  bool was_cut_ = false;
};

}  // namespace faiss_aps
