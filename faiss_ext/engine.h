// Everything that turns a stock IVF index into one with a recall target. Its parts are in
// engine.cc (staying current), engine_search.cc, engine_write.cc, engine_calibrate.cc and
// engine_lossy.cc.
#pragma once

#include <absl/functional/function_ref.h>
#include <faiss/IndexIVF.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "faiss_aps/adaptive.h"
#include "faiss_ext/monitor.h"
#include "faiss_ext/searcher.h"
#include "faiss_ext/standing_queries.h"

namespace faiss_aps {

/// What an engine knows that cannot be derived from its index, apart from the steering.
struct Ledger {
  idx_t next_id = 0;
  bool ids_are_positions = false;  ///< under an id map, which expects removal to renumber
  size_t calibrated_size = 0;
  size_t changes = 0;        ///< vectors added or removed since
  size_t own_nprobe = 1;     ///< what we last wrote to `nprobe`
  float reached_target = 0;  ///< a named target that was once under the ceiling
};

/// The next automatic id, once `id` is in use too. It sticks at the largest id there is.
inline idx_t next_after(idx_t next, idx_t id) {
  return std::max(next, id == std::numeric_limits<idx_t>::max() ? id : id + 1);
}

/// All that is saved and cloned, apart from the originals.
struct EngineState {
  float recall_target = 0;
  float confidence = 0;
  bool adaptive = true;
  bool learning = true;
  bool spherical = false;  ///< FAISS does not save it
  Ledger ledger;
  ProbeOptions options;  ///< with a null geometry if its name is not built in
  Gauges gauges;
  probe::Calibration calibration;
  probe::Tuner::State learned;
  StandingQueries::State standing;
  bool has_originals = false;
};

class Engine {
 public:
  Engine(faiss::IndexIVF& ivf, Adaptive& settings, std::unique_ptr<Codec> codec);

  faiss::IndexIVF& ivf() const { return ivf_; }
  const ProbeOptions& options() const { return steering_->caps.options(); }
  const Originals* originals() const { return originals_.get(); }

  /// Catches up with whatever was done to the index without us. Safe among concurrent searches.
  void refresh();

  /// refresh() ahead of need. If it fails, the next call that needs it reports why.
  void prepare() noexcept;

  EngineState state();
  void restore(EngineState state, std::unique_ptr<Originals> originals);
  Statistics statistics();

  void search(idx_t n, const float* x, idx_t k, float* distances, idx_t* labels, float* recons,
              const faiss::SearchParameters* params);
  void range_search(idx_t n, const float* x, float radius, faiss::RangeSearchResult& result,
                    const faiss::SearchParameters* params);

  void train(idx_t n, const float* x);

  /// `lists` and `ids` may be null.
  void add(idx_t n, const float* x, const idx_t* ids, const idx_t* lists);
  void add_codes(idx_t n, const uint8_t* codes, const idx_t* ids);
  size_t remove(const faiss::IDSelector& selector);
  void update(idx_t n, const idx_t* ids, const float* x);
  void reset();
  void check_merge(const faiss::Index& other, const std::type_info& stock_type) const;
  void merge(faiss::IndexIVF& other, idx_t add_id);
  void number_by_position() { ledger_.ids_are_positions = true; }

  /// Throws if the index cannot take this target.
  void check_target(float target);
  void set_target(float target);
  float target();
  void set_originals(std::unique_ptr<Originals> originals);
  void map_originals(const std::string& folder);
  void set_options(const ProbeOptions& options);
  void calibrate(idx_t n, const float* queries);
  void resync();

 private:
  using Sink = absl::FunctionRef<void(size_t row, std::span<const Hit>)>;

  // The k at which a target is judged when no search names one.
  static constexpr size_t kUsualK = 10;

  // engine.cc
  uint64_t stamp() const;
  void catch_up();
  void rebuild();
  const ListStore& store() const;

  // engine_search.cc
  std::optional<faiss::SearchParametersIVF> stock_parameters(
      const faiss::SearchParameters* params) const;
  probe::Goal goal_for(size_t k, const SearchParametersAPS* params) const;
  Request make_request(probe::Wanted wanted, probe::Goal aim,
                       const faiss::SearchParameters* params) const;
  void run(idx_t n, const float* x, probe::Wanted wanted, const faiss::SearchParameters* params,
           Sink sink);

  // engine_write.cc
  void begin_write(const char* action);
  void end_write(size_t changes);
  std::vector<idx_t> assign(size_t n, const float* x) const;
  std::vector<idx_t> automatic_ids(size_t n) const;
  void insert(std::span<const idx_t> lists, const idx_t* ids, const float* x, const uint8_t* codes);
  void note_added(size_t n, const float* x, const idx_t* ids, size_t before);
  void close_gaps(std::vector<idx_t> removed);

  // engine_calibrate.cc
  bool calibration_is_due() const;
  void calibrate_if_due();
  std::unique_ptr<Steering> make_steering(const Steering& before,
                                          std::span<const float> queries = {});
  void install(std::unique_ptr<Steering> steering);
  void publish_nprobe();

  // engine_lossy.cc
  float ceiling_at(size_t k) const;
  float target_at(size_t k) const;
  probe::Goal aim_for(size_t k, probe::Goal goal) const;
  void check_reachable(size_t k, probe::Goal goal) const;
  void report_ceiling(Statistics& out) const;
  StandingQueries* standing();

  faiss::IndexIVF& ivf_;
  Adaptive& settings_;
  std::unique_ptr<Codec> codec_;
  std::optional<ListStore> store_;  // empty until the index is trained
  std::unique_ptr<Originals> originals_;
  std::optional<SearcherPool> searchers_;  // with the store
  std::optional<StandingQueries> standing_;
  std::unique_ptr<Steering> steering_;
  Monitor monitor_;
  Ledger ledger_;

  std::mutex refresh_mutex_;
  std::atomic<uint64_t> stamp_ = 0;
  std::atomic<uint64_t> batches_ = 0;
};

}  // namespace faiss_aps
