#include "faiss_ext/probe/probe_loop.h"

#include <algorithm>

namespace faiss_aps::probe {

const Frontier& ProbeLoop::run(Scanner& scanner, StopRule& rule, Limits limits, Results& results) {
  frontier_.stage_of.clear();
  frontier_ = {.stage_of = std::move(frontier_.stage_of)};
  for (bool more = true; more && !frontier_.capped;) {
    stage_.clear();
    if (const std::optional<Walk> walk = rule.walk(results)) {
      scanner.walk(*walk, frontier_.lists, rule.epsilon(), results);
      limits.min_lists = 0;  // Only a search with no floor walks.
      continue;
    }
    if (results.full() && frontier_.lists >= limits.min_lists) {
      more = rule.choose(scanner, results, frontier_, stage_);
    } else {
      // These are read whatever they may hold, so the work only doubles.
      next_in_order(scanner, frontier_, std::max<size_t>(1, frontier_.lists), stage_);
      if (results.full())
        stage_.resize(std::min(stage_.size(), limits.min_lists - frontier_.lists));
    }
    admit(scanner, limits.vectors);
    if (stage_.empty()) break;
    scanner.scan(stage_, rule.epsilon(), results);
    if (more) scanner.rerank_likely(rule.early_epsilon(results.wanted()), results);
  }
  scanner.rerank_rest(results);
  return frontier_;
}

// A choice needs only a fair idea of the ball. Doubtful candidates wait, since later lists will
// rule most of them out. A range's ball never shrinks, so there nothing is gained by waiting.
float StopRule::early_epsilon(const Wanted& wanted) const {
  return wanted.is_range() ? kInfinity : 0;
}

// Enters the stage in the frontier, less the lists that are over the work cap.
void ProbeLoop::admit(Scanner& scanner, size_t max_vectors) {
  if (stage_.empty()) return;
  const size_t reach = std::ranges::max(stage_) + 1;
  const std::span<const Cell> cells = scanner.nearest(reach);
  frontier_.stage_of.resize(std::max(frontier_.stage_of.size(), reach));
  ++frontier_.stages;
  size_t taken = 0;
  for (; taken < stage_.size() && frontier_.vectors < max_vectors; ++taken) {
    frontier_.stage_of[stage_[taken]] = frontier_.stages;
    frontier_.vectors += static_cast<size_t>(cells[stage_[taken]].size);
  }
  frontier_.lists += taken;
  frontier_.capped = taken < stage_.size();
  stage_.resize(taken);
}

void next_in_order(Scanner& scanner, const Frontier& frontier, size_t count, Stage& stage) {
  const size_t end = scanner.nearest(frontier.lists + count).size();
  for (size_t rank = frontier.lists; rank < end; ++rank) stage.push_back(rank);
}

bool ExhaustiveRule::choose(Scanner& scanner, const Results& /*results*/, const Frontier& frontier,
                            Stage& stage) {
  next_in_order(scanner, frontier, frontier.next_stage_size(), stage);
  return true;
}

}  // namespace faiss_aps::probe
