#include "faiss_ext/index/linking.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>

#include "faiss_ext/search/linker.h"

namespace faiss_aps {
namespace {

// The plan for so many vectors takes about 30 MB. Larger ones would prune a little less often.
constexpr size_t kMaxPlanned = 1 << 16;

// A write links twice as many vectors as it brings, so that what lags behind is caught up with.
constexpr double kLinkedPerWrite = 2;

// A step of calibration takes about as long as linking two vectors.
constexpr double kStepsPerWrite = 0.5;

void alone(RwLock* lock, absl::FunctionRef<void()> change) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  std::optional<ExclusiveLock> shut;
  if (lock != nullptr) shut.emplace(*lock);
  change();
}

}  // namespace

// An index too small to be calibrated is searched exactly.
bool Linking::is_possible() const {
  return storage_.links && storage_.is_open() && recall_.model().calibrated() &&
         storage_.store().shapes().vectors() > 1;
}

bool Linking::has_work() const {
  if (!storage_.links) return false;
  const Graph& graph = storage_.links->graph;
  return graph.needs_sweep() ||
         (is_possible() && (outdated_ || recall_.ways() == nullptr || !graph.unlinked().empty() ||
                            !graph.worn().empty()));
}

// Links the last vectors of a queue, and returns how many.
size_t Linking::link(std::span<const Handle> queue, size_t most, RwLock* lock) {
  Links& links = *storage_.links;
  queue = queue.last(std::min({most, queue.size(), kMaxPlanned}));
  // In the order of the lists, one search finds the vectors of the last in the cache.
  std::vector<std::pair<Position, Handle>> order;
  for (const Handle vector : queue) {
    if (links.graph.is_waiting(vector)) order.emplace_back(links.find(vector), vector);
  }
  std::ranges::sort(order);
  order.erase(std::ranges::unique(order).begin(), order.end());
  std::vector<Handle> vectors(order.size());
  std::ranges::transform(order, vectors.begin(), &std::pair<Position, Handle>::second);
  const std::vector<Node> nodes =
      plan_links(storage_.store(), searchers_, recall_.controller(), vectors);
  alone(lock, [&] {
    for (const Node& node : nodes) links.graph.set_links(node.vector, node.links, node.firm);
    for (const Handle vector : vectors) links.graph.mark_linked(vector);
    links.graph.trim_queues();
  });
  return queue.size();
}

void Linking::advance(double vectors, RwLock* lock) {
  if (!has_work()) return;
  Graph& graph = storage_.links->graph;
  if (graph.needs_sweep()) alone(lock, [&] { graph.sweep(); });
  if (!is_possible() || generation_ != storage_.generation()) calibrator_.reset();
  if (!is_possible()) return;
  for (auto left = static_cast<size_t>(std::min(kLinkedPerWrite * vectors, 1e18)); left > 0;) {
    const auto queue = graph.unlinked().empty() ? graph.worn() : graph.unlinked();
    if (queue.empty()) break;
    left -= link(queue, left, lock);
  }
  if (!graph.unlinked().empty() || (recall_.ways() != nullptr && !outdated_)) return;

  if (!calibrator_) calibrator_.emplace(storage_.store(), searchers_, recall_, std::span<float>());
  generation_ = storage_.generation();
  absl::Cleanup ended = [this] { calibrator_.reset(); };
  // A write that brings most of the index may well be its last.
  const bool at_once = 2 * vectors > static_cast<double>(storage_.ivf.ntotal);
  std::optional<probe::WalkModel> model =
      calibrator_->advance(at_once ? INFINITY : kStepsPerWrite * vectors);
  if (!model) {
    std::move(ended).Cancel();
    return;
  }
  alone(lock, [&] { recall_.install(std::move(*model)); });
  outdated_ = false;
  searchers_.release();
}

void Linking::calibrate(std::span<const float> queries) {
  if (!is_possible()) return;
  advance(INFINITY, nullptr);
  recall_.install(
      *WalkCalibrator(storage_.store(), searchers_, recall_, queries).advance(INFINITY));
}

void Linking::outdate() {
  const probe::Ways* ways = recall_.ways();
  // Stored vectors cannot stand in for the user's queries.
  outdated_ = ways == nullptr || !ways->from_queries() || !recall_.model().calibration.from_queries;
}

}  // namespace faiss_aps
