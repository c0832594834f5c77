// Behind an IndexMaintained: its locks, its start from nothing, and the pace of maintenance.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "faiss_aps/index_ivf_flat_aps.h"
#include "faiss_ext/runtime/background.h"
#include "maintenance/families.h"
#include "maintenance/scheduler.h"

namespace faiss_aps {

class Maintainer {
 public:
  /// What to do with an id that is in the index already. `required` replaces, and refuses others.
  enum class IfPresent : uint8_t { add_again, replace, required, refuse };

  Maintainer(faiss::IndexIVF& ivf, faiss::Index& outer);
  ~Maintainer();
  Maintainer(const Maintainer&) = delete;
  Maintainer& operator=(const Maintainer&) = delete;

  Adaptive& settings() const { return settings_; }

  /// Reads the index for the first time, and calibrates it.
  void prepare();

  /// Lets training choose `nlist`.
  void choose_nlist();

  /// Runs among searches, on the core that holds the vectors now.
  void read(absl::FunctionRef<void(Core&)> work);

  /// Runs with the index to itself.
  void exclusively(absl::FunctionRef<void()> work);

  /// Runs with no other writer, while searches go on.
  void under_writer_lock(absl::FunctionRef<void()> work);

  void train(idx_t n, const float* x);
  void add(idx_t n, const float* x, const idx_t* ids, IfPresent if_present);
  size_t remove(const faiss::IDSelector& selector);
  void merge_from(Maintainer& other, idx_t add_id);
  void reset();
  MaintenanceReport maintain(const MaintainOptions& options);
  void set_background(bool on);

  // These need under_writer_lock() or exclusively().
  maintenance::Scheduler& scheduler() { return scheduler_; }
  const MaintenanceReport& totals() const { return totals_; }
  MaintainerState state();
  void restore(MaintainerState state);

  /// All ids and vectors, as well as they are known. Needs read() or under_writer_lock().
  static void export_vectors(Core& core, std::vector<idx_t>& ids, std::vector<float>& vectors);

 private:
  Core& active() { return buffer_ ? buffer_->core() : core_; }

  // maintainer.cc
  size_t least_to_train() const;
  void train_now(idx_t n, const float* x);
  void open_buffer();
  void empty_buffer();
  void put(idx_t n, const float* x, const idx_t* ids, IfPresent if_present);
  void write(absl::FunctionRef<size_t()> change);

  // passes.cc
  void after_write(size_t written) noexcept;
  bool background_step() noexcept;
  bool slice(bool in_background);
  bool lacks_graph() const;
  void restore_graph();
  void record(MaintenanceReport& report, double seconds);
  void note_failure(const std::exception& error) noexcept;

  faiss::IndexIVF& ivf_;
  faiss::Index& outer_;
  std::optional<maintenance::Attachment> attachment_;
  Adaptive& settings_;
  Core& core_;
  // Holds the vectors, exactly, until the index can be trained.
  std::unique_ptr<IndexIVFFlatAPS> buffer_;
  std::optional<GraphOptions> graph_;
  bool automatic_nlist_ = false;

  RwLock lock_;
  maintenance::History history_;
  maintenance::Scheduler scheduler_;
  MaintenanceReport totals_;
  size_t credit_ = 0;  // vectors that maintenance may handle
  size_t unseen_ = 0;  // credit earned since the last look for work

  std::unique_ptr<Background> background_;
};

}  // namespace faiss_aps
