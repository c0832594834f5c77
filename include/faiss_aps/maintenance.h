// Keeps the lists of an IVF index as good as a fresh build, while its data and queries change.
#pragma once

#include <faiss/IndexIVF.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "faiss_aps/adaptive.h"

namespace faiss_aps {

class Maintainer;

/// What searching costs, in microseconds.
struct LatencyTable {
  struct Point {
    double size;
    double micros;
  };

  std::vector<Point> scan;  ///< lambda(s), by ascending size: two or more points, joined by lines
  double per_list = 0;      ///< what one more list adds to the routing of each query

  double at(double size) const;
};

enum class MaintenancePolicy : uint8_t {
  cost_model,
  size_thresholds,  ///< split at twice the first mean size, merge at a quarter: for comparison
  none,
};

struct MaintenanceOptions {
  MaintenancePolicy policy = MaintenancePolicy::cost_model;

  /// Whether each write is followed by maintenance, in proportion to its size.
  bool on_writes = true;

  /// If set, the share of a list's queries that each half of it gets is taken as this, not
  /// measured.
  std::optional<double> alpha;

  /// If set, used in place of a profile of this machine, so that decisions are repeatable.
  std::optional<LatencyTable> latency;
};

struct MaintenanceAction {
  enum class Kind : uint8_t { split, merge, refine, compact };

  Kind kind = Kind::split;
  size_t list = 0;  ///< its number at the time
  size_t size = 0;
  size_t ways = 0;         ///< the lists that replace it
  double access = 0;       ///< the share of queries that read it
  double alpha = 0;        ///< for a split: the share of those that each half keeps
  double delta = 0;        ///< the predicted change in microseconds per query
  bool committed = false;  ///< or would be, in a dry run
  std::string reason;
};

struct MaintenanceReport {
  size_t splits = 0;
  size_t merges = 0;
  size_t refinements = 0;
  size_t compactions = 0;
  size_t discarded = 0;  ///< actions that failed their verification
  size_t vectors_moved = 0;
  size_t lists_before = 0;
  size_t lists_after = 0;
  /// Behind the access counts. With none, queries are taken to follow the data.
  size_t queries_seen = 0;
  double predicted_gain = 0;  ///< microseconds per query
  double seconds = 0;
  bool finished = false;  ///< no work is left
  std::vector<MaintenanceAction> actions;
  std::string summary;  ///< what was done and why, or why nothing

  /// Adds the report of another index.
  MaintenanceReport& operator+=(const MaintenanceReport& other);
};

struct MaintainOptions {
  std::optional<double> seconds;  ///< no new round is begun after this long
  bool dry_run = false;           ///< plan and verify one round, and change nothing
};

/// Splits, merges and refines the lists of any IVF index, and gives it a recall target.
///
/// Every call is thread-safe. Searches run side by side and during maintenance; a write or a commit
/// makes them wait only while it changes the lists. Use the inner index only through this one.
///
/// It needs no training: it starts with fewer lists than asked, or exact, and grows.
struct IndexMaintained : faiss::Index {
  faiss::IndexIVF* const index;
  bool own_fields = false;  ///< whether `index` is deleted with this

  /// Gives `ivf` a hash table as its direct map. Throws if its lists cannot be edited.
  explicit IndexMaintained(faiss::IndexIVF* ivf);
  ~IndexMaintained() override;
  IndexMaintained(const IndexMaintained&) = delete;
  IndexMaintained& operator=(const IndexMaintained&) = delete;

  void train(idx_t n, const float* x) override;
  void add(idx_t n, const float* x) override;

  /// An id that is already present gets a second entry, as in FAISS.
  void add_with_ids(idx_t n, const float* x, const idx_t* xids) override;

  /// Adds each id, or replaces its vector. Where an id comes twice, its last row counts.
  void upsert(idx_t n, const float* x, const idx_t* xids);
  /// Replaces the vectors of ids that are present. If one is not, it throws and changes nothing.
  void update_vectors(idx_t n, const idx_t* ids, const float* x);
  size_t remove_ids(const faiss::IDSelector& sel) override;
  void reset() override;

  /// The other must be an IndexMaintained that has its vectors in full, and none of our ids. They
  /// are assigned to our lists anew.
  void check_compatible_for_merge(const faiss::Index& other) const override;
  void merge_from(faiss::Index& other, idx_t add_id = 0) override;

  void search(idx_t n, const float* x, idx_t k, float* distances, idx_t* labels,
              const faiss::SearchParameters* params = nullptr) const override;
  void search_and_reconstruct(idx_t n, const float* x, idx_t k, float* distances, idx_t* labels,
                              float* recons,
                              const faiss::SearchParameters* params = nullptr) const override;
  void range_search(idx_t n, const float* x, float radius, faiss::RangeSearchResult* result,
                    const faiss::SearchParameters* params = nullptr) const override;
  void reconstruct(idx_t key, float* recons) const override;

  /// Does all pending work, unless `options` says otherwise.
  MaintenanceReport maintain(const MaintainOptions& options = {});

  /// The sum of all passes so far, including those that rode on writes, without their actions.
  MaintenanceReport totals() const;

  MaintenanceOptions maintenance_options() const;
  void set_maintenance_options(const MaintenanceOptions& options);

  /// The table in use. Empty until the first pass that needs it.
  std::optional<LatencyTable> latency_table() const;

  /// While on, a thread of ours does the maintenance that would ride on writes, and the routine
  /// audits of unfiltered searches. A forked child has it off.
  void set_background(bool on);

  /// The recall target and the rest. Its own calls and fields take no lock: set them before the
  /// index is shared, or use set_recall_target(), calibrate() and statistics(), which do.
  Adaptive& settings() const;

  /// These are for this library's own use.
  struct Unprepared {};
  IndexMaintained(faiss::IndexIVF* ivf, Unprepared tag);
  Maintainer& maintainer() const { return *maintainer_; }

 private:
  std::unique_ptr<Maintainer> maintainer_;
};

/// Waits until no background maintenance is at work in this process, and lets none begin until the
/// same thread resumes it. Pauses nest. fork() makes one itself.
void pause_background();
void resume_background();

}  // namespace faiss_aps
