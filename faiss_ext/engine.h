// Everything that turns a stock IVF index into one with a recall target. Its parts are in
// engine.cc (staying current), engine_search.cc, engine_write.cc, engine_calibrate.cc,
// engine_lossy.cc and engine_reshape.cc.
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
#include "faiss_ext/filter_names.h"
#include "faiss_ext/monitor.h"
#include "faiss_ext/reshape.h"
#include "faiss_ext/searcher.h"
#include "faiss_ext/standing_queries.h"

namespace faiss_aps {

/// What an engine knows that cannot be derived from its index, apart from the steering.
struct Ledger {
  idx_t next_id = 0;
  bool ids_are_positions = false;  ///< under an id map, which expects removal to renumber
  size_t calibrated_size = 0;
  size_t calibrated_nlist = 0;
  size_t changes = 0;           ///< vectors added or removed since
  size_t epoch = 0;             ///< see Tuner::set_epoch
  size_t epoch_changes = 0;     ///< vectors added, removed or moved in this one
  size_t own_nprobe = 1;        ///< what we last wrote to `nprobe`
  float own_nprobe_target = 0;  ///< the target that it was written for
  size_t asked_nlist = 0;       ///< if training began with fewer lists
  size_t scaled_nprobe = 0;     ///< what reshaping last made of `nprobe`
  double nprobe_share = 0;      ///< of the lists, which that stands for
  float reached_target = 0;     ///< a named target that was once under the ceiling
};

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
  std::vector<float> centres;
  bool has_originals = false;
};

class Engine {
 public:
  Engine(faiss::IndexIVF& ivf, Adaptive& settings, std::unique_ptr<Codec> codec);

  faiss::IndexIVF& ivf() const { return ivf_; }
  ProbeOptions options();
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

  /// The original if there is one, and otherwise what the code stands for.
  void reconstruct(Position position, float* out) const;

  void train(idx_t n, const float* x);

  /// `lists` and `ids` may be null.
  void add(idx_t n, const float* x, const idx_t* ids, const idx_t* lists);

  /// The ids that add() would give.
  std::vector<idx_t> automatic_ids(size_t n) const;

  /// Keeps automatic ids above `id`.
  void note_id(idx_t id) {
    ledger_.next_id =
        std::max(ledger_.next_id, id == std::numeric_limits<idx_t>::max() ? id : id + 1);
  }

  void add_codes(idx_t n, const uint8_t* codes, const idx_t* ids);
  size_t remove(const faiss::IDSelector& selector);

  /// With `must_exist`, an id that is not in the index is an error. Otherwise it is added.
  void update(idx_t n, const idx_t* ids, const float* x, bool must_exist);
  void reset();
  void check_merge(const faiss::Index& other, const std::type_info& stock_type) const;
  void merge(faiss::IndexIVF& other, idx_t add_id);
  void number_by_position() { ledger_.ids_are_positions = true; }

  /// Throws if the index cannot take this target.
  void check_target(float target);
  void set_target(float target);
  float target();
  void raise_own_nprobe(size_t nprobe);
  void set_originals(std::unique_ptr<Originals> originals);
  void map_originals(const std::string& folder);
  void set_options(const ProbeOptions& options);
  void calibrate(idx_t n, const float* queries);
  void resync();

  // The rest is for maintenance.

  /// While there is an observer, it is also the one to calibrate: see calibration_is_due().
  void set_observer(SearchObserver* observer) { observer_ = observer; }
  bool has_observer() const { return observer_ != nullptr; }
  bool calibration_is_due() const;

  /// Safe during searches.
  std::unique_ptr<Steering> make_steering(std::span<const float> queries = {}) {
    return make_steering(*steering_, queries);
  }
  void install(std::unique_ptr<Steering> steering);

  /// Shows `observer` the searches of stored vectors, at the index's target. Safe during searches.
  void rehearse(size_t queries, SearchObserver& observer);

  /// Throws if the index is not trained.
  const ListStore& store() const;
  const Steering& steering() const { return *steering_; }
  bool lossy() const { return codec_->lossy(); }

  /// Whether codes can move only between lists that have the same anchor.
  bool anchored() const;

  /// Whether the codes of one list can move to another.
  bool share_codes(size_t a, size_t b) const;

  /// Only before training.
  void set_nlist(size_t nlist);
  void reshape(const Reshape& change);

  /// The new quantizer must hold the same centroids. Returns the old one, if it was the index's
  /// own.
  std::unique_ptr<faiss::Index> swap_quantizer(std::unique_ptr<faiss::Index> quantizer);

 private:
  using Sink = absl::FunctionRef<void(size_t row, std::span<const Hit>)>;

  // The k at which a target is judged when no search names one.
  static constexpr size_t kUsualK = 10;

  // engine.cc
  uint64_t stamp() const;
  void catch_up();
  void rebuild();

  // engine_search.cc
  const faiss::SearchParametersIVF* stock_parameters(const faiss::SearchParameters* params,
                                                     faiss::SearchParametersIVF& made) const;
  probe::Goal goal_for(size_t k, const SearchParametersAPS* params) const;
  Request make_request(probe::Wanted wanted, probe::Goal aim,
                       const faiss::SearchParameters* params) const;
  void run(idx_t n, const float* x, probe::Wanted wanted, const faiss::SearchParameters* params,
           Sink sink);

  // engine_write.cc
  void begin_write(const char* action);
  void end_write(size_t changes, size_t moves = 0);
  std::vector<idx_t> assign(size_t n, const float* x) const;
  void insert(std::span<const idx_t> lists, const idx_t* ids, const float* x, const uint8_t* codes);
  void note_added(size_t n, const float* x, const idx_t* ids, StandingQueries::Draw drawn);
  std::vector<idx_t> ids_at(std::span<const Position> positions) const;
  void release_lists();
  void close_gaps(std::vector<idx_t> removed);

  // engine_calibrate.cc
  bool is_audited() const;
  void calibrate_if_due();
  std::unique_ptr<Steering> make_steering(const Steering& before, std::span<const float> queries);
  void publish_nprobe();

  // engine_lossy.cc
  float ceiling_at(size_t k) const;
  float target_at(size_t k) const;
  probe::Goal aim_for(size_t k, probe::Goal goal) const;
  void check_reachable(size_t k, probe::Goal goal) const;
  probe::CodeLoss current_loss();
  void report_ceiling(Statistics& out);
  StandingQueries* standing();
  CodedIndex coded() { return {store(), *searchers_, originals_.get(), *steering_}; }
  StandingQueries::Draw draw_standing(size_t n, const float* x, const idx_t* ids);
  std::optional<StandingQueries> merge_standing(faiss::IndexIVF& other, idx_t add_id);
  void restore_standing(StandingQueries::State state);

  // engine_reshape.cc
  faiss::IndexFlat& editable_quantizer();
  void add_lists(const Reshape& change);
  void move_entries(const Reshape& change);
  void drop_list(size_t list);
  void scale_nprobe(size_t lists_before);

  faiss::IndexIVF& ivf_;
  Adaptive& settings_;
  SearchObserver* observer_ = nullptr;
  std::vector<float> centres_;  // see Centroids; empty until the lists are reshaped

  std::unique_ptr<Codec> codec_;
  std::optional<ListStore> store_;  // empty until the index is trained
  std::unique_ptr<Originals> originals_;
  std::optional<SearcherPool> searchers_;  // with the store
  std::optional<StandingQueries> standing_;
  std::unique_ptr<Steering> steering_;
  Monitor monitor_;
  FilterNames filter_names_;
  Ledger ledger_;

  std::mutex refresh_mutex_;
  std::atomic<uint64_t> stamp_ = 0;
  std::atomic<bool> owes_calibration_ = false;
  std::atomic<uint64_t> batches_ = 0;
};

}  // namespace faiss_aps
