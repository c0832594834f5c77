// The stop rule of an index with links: it chooses the way, and then the depth of a walk.
#pragma once

#include "faiss_ext/recall/stop_rules.h"
#include "faiss_ext/recall/ways.h"
#include "faiss_ext/search/list_scanner.h"

namespace faiss_aps {

/// The way is chosen as soon as the query's kind is known: at once, or after the first lists of a
/// filter or a range. For lists, it leaves all to the YieldRule. Reusable.
///
/// A walk's depth is its threshold in bands. A cautious walk goes deeper, and then
/// reads lists for as long as they hold answers that it has missed. Their estimates are their own,
/// so they also show what its estimates lost.
class LinkRule final : public probe::StopRule {
 public:
  LinkRule(ListScanner& scanner, probe::YieldRule& lists) : scanner_(scanner), lists_(lists) {}

  /// Takes the place of YieldRule::begin. `unlinked` is the work that the unlinked vectors add.
  void begin(probe::Ways& ways, probe::Controller& lists, probe::Wanted wanted,
             probe::YieldRule::Order order, double unlinked, bool filtered);
  /// Walks by this plan.
  void begin(const probe::Plan& plan);
  /// Makes an audit that goes far enough for a calibration.
  void begin_far(size_t k);

  float epsilon() const override;
  std::optional<probe::Walk> walk(const probe::Results& results) override;
  bool choose(probe::Scanner& scanner, const probe::Results& results,
              const probe::Frontier& frontier, probe::Stage& stage) override;

  bool walks() const { return way_ == probe::Way::links; }
  /// These mean something only if it walks.
  probe::Kind kind() const { return kind_; }
  const probe::Signature& signature() const { return signature_; }
  bool audits() const { return plan_.audit; }
  bool is_deferred() const { return plan_.deferred; }
  float estimated_recall() const;
  double unlinked_work() const { return unlinked_; }
  /// What the query would have cost without caution.
  double own_work() const;

  /// What an audit that read so many lists showed. It sorts the scored candidates.
  probe::Audit audit(probe::GroundTruth& searched, probe::Wanted wanted, size_t lists) const;

 private:
  enum class Step : uint8_t { look, own, beyond, done };

  void choose_way(probe::Kind kind);
  void start();
  float yield_left(float threshold) const;

  ListScanner& scanner_;
  probe::YieldRule& lists_;
  probe::Ways* ways_ = nullptr;
  probe::YieldRule::Order order_{};
  double unlinked_ = 0;
  std::optional<probe::Way> way_;
  probe::Kind kind_;
  probe::Plan plan_;
  probe::Setting setting_{};
  probe::Signature signature_{};
  probe::Results seeds_;
  size_t min_lists_ = 0;
  Step next_ = Step::done;
  double own_work_ = 0;  // this and the next are of an audit's walk, where its query would stop
  size_t own_estimates_ = 0;
  std::optional<size_t> lists_before_;  // the latest stage
};

}  // namespace faiss_aps
