#include "faiss_ext/recall/stop_rules.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace faiss_aps::probe {

void YieldRule::begin(Controller& controller, Wanted wanted, Order order,
                      const Selectivity* selectivity) {
  controller_ = &controller;
  selectivity_ = selectivity;
  order_ = order;
  signature_.reset();
  // The first stage needs an epsilon before it is known what a filter or a radius will give.
  planned_ = selectivity == nullptr && !wanted.is_range();
  setting_.epsilon = wanted.is_range() ? kSureEpsilon : kGroundTruthEpsilon;
  if (!planned_) return;
  kind_ = Kind::of(order.label, wanted, 0, {});
  plan_ = controller.plan(kind_, order.goal, order.mode);
  setting_ = plan_.setting_for({});
}

bool YieldRule::choose(Scanner& scanner, const Results& results, const Frontier& frontier,
                       Stage& stage) {
  if (!signature_) {
    if (!std::exchange(planned_, true)) {
      kind_ = Kind::of(order_.label, results.wanted(), results.answers(),
                       selectivity_ != nullptr ? *selectivity_ : Selectivity());
      plan_ = controller_->plan(kind_, order_.goal, order_.mode);
    }
    signature_ = signature_of(scanner, results);
    setting_ = plan_.setting_for(*signature_);
    ranker_.begin(controller_->model().caps, plan_.weights);
    own_lists_ = 0;
    read_.clear();
  }
  ranker_.score(scanner, results, frontier);
  if (plan_.caution > 0) bound_caution(frontier, scanner.setup().lists);
  const bool more = ranker_.choose(setting_.threshold, frontier, stage);
  if (!plan_.audit) return more;
  // A search gets to a list only if its threshold passed all of the stages before.
  const float so_far = read_.empty() ? kInfinity : std::ranges::min(read_).first;
  for (const uint32_t rank : stage)
    read_.emplace_back(std::min(so_far, ranker_.scores()[rank]), ranker_.yield(rank));
  return more;
}

// Notes where the query would have stopped, and keeps the lists that caution adds within bounds.
void YieldRule::bound_caution(const Frontier& frontier, size_t all_lists) {
  const float threshold = plan_.verdict.threshold_for(*signature_);
  if (own_lists_ == 0) {
    Stage last;
    if (ranker_.choose(threshold, frontier, last)) return;
    own_lists_ = frontier.lists + last.size();
    own_yield_left_ = ranker_.remaining(frontier, all_lists, threshold);
  }
  // The model can be sure and wrong, so full caution reads one more stage whatever it says.
  const auto stage = static_cast<float>(3 * (own_lists_ + 1));
  const size_t least =
      own_lists_ + static_cast<size_t>(std::min(plan_.caution / kAuditDepth, 1.0F) * stage);
  if (least > frontier.lists) {
    const size_t wanted = std::min(least - frontier.lists, frontier.next_stage_size());
    setting_.threshold =
        std::min(setting_.threshold, ranker_.threshold_admitting(wanted, frontier));
  }
  const size_t most = std::max({plan_.max_lists, own_lists_ + own_lists_ / 2, frontier.lists});
  if (const size_t room = most - frontier.lists; room < frontier.next_stage_size())
    setting_.threshold =
        std::clamp(ranker_.threshold_admitting(room, frontier), setting_.threshold, threshold);
}

Audit YieldRule::audit(const GroundTruth& searched, Wanted wanted, const Frontier& frontier) {
  // The answers in the last lists stand for those beyond them, in the ratio of the model's yields.
  // The last are the lowest band of thresholds, but no more than half of the lists.
  std::ranges::sort(read_);
  float band = setting_.threshold + kBand;
  if (!read_.empty())
    band = std::min(band, std::nextafter(read_[(read_.size() - 1) / 2].first, kInfinity));
  float in_band = std::numeric_limits<float>::min();
  for (const auto& [threshold, yield] : read_) in_band += threshold < band ? yield : 0;
  // The model's ratio is not believed beyond those seen on real data.
  const float left = ranker_.remaining(frontier, searched.setup.lists);
  const float beyond =
      frontier.lists == searched.setup.lists ? 0 : std::clamp(left / in_band, 0.25F, 2.0F);
  return {.required = trace(searched, wanted, controller_->model().caps, plan_.weights).required,
          .reach = {setting_.threshold, band, beyond},
          .threshold = plan_.verdict.threshold_for(*signature_),
          .lists = own_lists_,
          .yield_left = own_yield_left_};
}

float YieldRule::estimated_recall(const Frontier& frontier, size_t all_lists) const {
  if (!signature_) return static_cast<float>(frontier.lists) / static_cast<float>(all_lists);
  const float left = plan_.yield_scale * ranker_.remaining(frontier, all_lists);
  return std::max(0.0F, 1 - plan_.estimate_loss - left);
}

bool QuakeRule::choose(Scanner& scanner, const Results& results, const Frontier& frontier,
                       Stage& stage) {
  constexpr size_t kOneIn = 10;
  const Setup& setup = scanner.setup();
  const auto cells = scanner.nearest(std::max<size_t>(2, setup.lists / kOneIn));
  shares_.resize(cells.size());
  caps_.geometry().offsets(ball_of(results, setup), cells, shares_);
  const Caps::Row log_shares = caps_.log_shares(caps_.dimension(results, setup.origin));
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
