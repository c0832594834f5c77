// What lossy codes add to recall: a ceiling, which standing queries measure against the originals.
#pragma once

#include "faiss_ext/recall/fidelity.h"
#include "faiss_ext/recall/recall.h"

namespace faiss_aps {

class CodeCeiling final : public Fidelity {
 public:
  CodeCeiling(const Adaptive& settings, const Storage& storage, const Recall& recall)
      : Fidelity(settings), storage_(storage), recall_(recall) {}

  float target(size_t k) const override;
  void check(size_t k, probe::Goal goal, bool named) const override;
  probe::Goal aim(size_t k, probe::Goal goal) const override;
  float restate(size_t k, float recall) const override {
    return is_measured() ? loss().recall_at(k, recall) : recall;
  }
  void report(size_t k, Statistics& out) override;
  void review() override;

  void adding(size_t n, const float* x, const idx_t* ids) override;
  bool merging(const Fidelity& other, idx_t add_id) override;
  void added(size_t n, const float* x, const idx_t* ids) override;
  void removed(std::span<const idx_t> ids) override;
  void renamed(const std::function<idx_t(idx_t)>& rename) override;
  void cleared() override { standing_.reset(); }

  const StandingQueries* standing() const override { return standing_ ? &*standing_ : nullptr; }
  State state() const override;
  void restore(State&& state) override;

 private:
  const probe::CodeLoss& loss() const { return recall_.model().measured.code_loss; }
  bool is_measured() const { return !loss().by_k.empty(); }
  float ceiling(size_t k) const {
    return is_measured() ? static_cast<float>(loss().ceiling(k).mean) : 1;
  }
  probe::CodeLoss current_loss();
  bool keep_standing(StandingQueries::State state = {});
  template <class Follow>
  void follow(Follow change);

  const Storage& storage_;
  const Recall& recall_;
  float reached_target_ = 0;
  std::optional<StandingQueries> standing_;
  StandingQueries::Draw drawn_;            // for the write under way
  std::optional<StandingQueries> merged_;  // the same

  RwLock report_lock_;
  probe::CodeLoss later_loss_;  // only its ceiling, measured again for a report
  size_t later_changes_ = 0;    // since the model began to measure it, at that time
};

}  // namespace faiss_aps
