// Chooses between an index's two ways to search: by lists alone, or by a walk along its links.
#pragma once

#include <map>
#include <tuple>

#include "faiss_ext/recall/controller.h"

namespace faiss_aps::probe {

enum class Way : uint8_t { lists, links };

/// What each way cost the calibration's queries at one k.
struct WayCosts {
  static constexpr std::array<float, 3> kTargets{0.8F, 0.95F, 0.99F};

  size_t k = 0;
  std::array<float, 2 * kTargets.size()>
      logs{};  ///< of the work: for each target, lists then links
};

/// Shares of the answers of audited walks, by where they were found.
struct Finds {
  float near = 0;    ///< in the last band of depth, and in the lists that were read after it
  float far = 0;     ///< in that band, and beyond those lists
  float listed = 0;  ///< only in those lists
};

/// What a calibration of walks measured.
struct WalkModel {
  Calibration calibration;
  std::vector<WayCosts> costs;  ///< by k
};

/// Each kind of search takes the way that costs less. Its own way's cost is measured, and the
/// other's is taken to have moved three quarters as much, on a scale of ratios, since that was last
/// known. Walks have a controller of their own. Thread-safe.
class Ways {
 public:
  struct Choice {
    uint32_t label = 0;
    int filter = 0;
    int size = 0;    ///< the class of k, or of a range's size
    int misses = 0;  ///< the class of the target

    Way way = Way::lists;
    float work = 0;        ///< of that way, lately
    float work_then = 0;   ///< of that way when it had been learned,
    float other_then = 0;  ///< and of the other
    size_t queries = 0;    ///< since the way was chosen
    size_t used = 0;
    bool changed = false;  ///< whether it ever took the other way
    Finds finds;           ///< fading sums

    float other() const;
  };

  struct State {
    WalkModel model;
    Controller::Learned learned;
    std::vector<Choice> choices;
  };

  Ways(const Caps& caps, State state);

  State state() const;
  size_t bytes() const;
  bool from_queries() const { return walks_.model().calibration.from_queries; }
  Controller& walks() { return walks_; }

  /// `unlinked` is work that a walk has besides, for now.
  Way choose(Kind kind, Goal goal, double unlinked);
  /// Counts the work that a query needed, without caution and unlinked vectors.
  void observe(Kind kind, Goal goal, Way way, double work, bool cautious);
  /// Counts an audit of a walk. Returns the answers that such audits miss, over those that they
  /// find in their last band or after it.
  float beyond(Kind kind, Goal goal, Finds seen);
  /// Of the latest search, or the latest with a label.
  Way latest(std::optional<uint32_t> label) const;

 private:
  using Key = std::tuple<uint32_t, int, int, int>;
  Choice& choice_for(Kind kind, Goal goal) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::vector<WayCosts> costs_;
  Controller walks_;
  mutable Mutex mutex_;
  std::map<Key, Choice> choices_ ABSL_GUARDED_BY(mutex_);
  size_t clock_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace faiss_aps::probe
