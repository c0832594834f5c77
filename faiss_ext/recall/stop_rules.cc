#include "faiss_ext/recall/stop_rules.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace faiss_aps::probe {

void YieldRule::begin(const Caps& caps, Tuner& tuner, Wanted wanted, Goal goal,
                      const Selectivity& selectivity, float least_epsilon) {
  caps_ = &caps;
  tuner_ = &tuner;
  selectivity_ = &selectivity;
  goal_ = goal;
  least_epsilon_ = least_epsilon;
  signature_.reset();
  // The first stage needs an epsilon before it is known what a filter or a radius will give.
  kind_ = Kind::of({wanted.k}, 0, {});
  plan_ = tuner.plan(kind_, goal);
  if (wanted.is_range()) plan_.setting.epsilon = kSureEpsilon;
}

bool YieldRule::choose(Scanner& scanner, const Results& results, const Frontier& frontier,
                       Stage& stage) {
  if (!signature_) {
    const Kind kind = Kind::of(results.wanted(), results.answers(), *selectivity_);
    if (kind != kind_) plan_ = tuner_->plan(kind, goal_);
    kind_ = kind;
    ranker_.begin(*caps_, plan_.model);
  }
  ranker_.score(scanner, results, frontier);
  if (!signature_) signature_ = ranker_.signature(frontier);
  return ranker_.choose(plan_.setting.threshold, frontier, stage);
}

float YieldRule::yield_left(const Frontier& frontier, size_t all_lists) const {
  const auto unread =
      static_cast<float>(all_lists - frontier.lists) / static_cast<float>(all_lists);
  return plan_.estimate_loss + (signature_ ? ranker_.remaining(frontier, all_lists) : unread);
}

float YieldRule::estimated_recall(const Frontier& frontier, size_t all_lists) const {
  return std::max(0.0F, 1 - plan_.yield_scale * yield_left(frontier, all_lists));
}

bool QuakeRule::choose(Scanner& scanner, const Results& results, const Frontier& frontier,
                       Stage& stage) {
  constexpr size_t kOneIn = 10;
  const Setup& setup = scanner.setup();
  const auto cells = scanner.nearest(std::max<size_t>(2, setup.lists / kOneIn));
  shares_.resize(cells.size());
  caps_.geometry().offsets(ball_of(results, setup), cells, shares_);
  const Caps::Row log_shares = caps_.log_shares(caps_.dimension(results, setup.origin, 1));
  for (float& share : shares_) share = std::exp(log_shares(std::fmax(share, -1.0F)));
  const float total = std::accumulate(shares_.begin() + 1, shares_.end(), 0.0F);

  float first = 1;
  float others = 0;
  size_t best = 0;
  for (size_t rank = 1; rank < cells.size(); ++rank) {
    first *= 1 - shares_[rank] / total;
    if (frontier.has(rank)) {
      others += shares_[rank] / total;
    } else if (best == 0 || shares_[rank] > shares_[best]) {
      best = rank;
    }
  }
  scanned_ = first + (1 - first) * others;
  if (scanned_ < target_ && best != 0) stage.push_back(best);
  return true;
}

}  // namespace faiss_aps::probe
