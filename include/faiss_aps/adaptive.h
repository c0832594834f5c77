// What our indexes add to their FAISS parents: a recall target in place of `nprobe`.
//
// Thread safety is FAISS's. Const calls may run at the same time as each other; any other call, or
// a write to a field, needs the index to itself.
#pragma once

#include <faiss/IndexIVF.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "faiss_aps/geometry.h"
#include "faiss_aps/statistics.h"

namespace faiss_aps {

using idx_t = faiss::idx_t;
class Core;

inline constexpr float kDefaultRecallTarget = 0.95F;

/// The target of an index with lossy codes until one is named: 0.95 of its ceiling.
inline constexpr float kAutomaticTarget = -1;

/// What the `Links` token gives each vector.
inline constexpr size_t kDefaultLinks = 32;

/// How originals are kept. The value is the bytes of one number.
enum class Precision : uint8_t { fp32 = 4, fp16 = 2, sq8 = 1 };

/// Writes the d floats that were added under `id`. It is called from many threads, by searches and
/// by writes, and must know an id by the time that add() is called with it.
using OriginalsCallback = std::function<void(idx_t id, float* vector)>;

/// Per-call settings. What is unset is the index's. `nprobe` is a floor, and 0 is unset.
struct SearchParametersAPS : faiss::SearchParametersIVF {
  SearchParametersAPS() { nprobe = 0; }

  std::optional<float> recall_target;
  std::optional<float> confidence;
  std::optional<bool> adaptive;
  QueryStats* stats = nullptr;  ///< if set, receives one entry for each query

  /// Names a tenant or a sort of query. Each label is audited apart, so it gets the promise by
  /// itself, and has statistics of its own. The 256 most recently used are remembered.
  std::string label;
};

/// The settings and calls that all indexes with a recall target share.
class Adaptive {
 public:
  /// The mean share of the exact top k that searches return, in (0, 1]. 1 is exact.
  /// set_recall_target() also checks it at once, and updates `nprobe`.
  float recall_target = kDefaultRecallTarget;

  /// If above 0, this share of the queries each reach the target. Below 1.
  float confidence = 0;

  /// If false, the index behaves as its stock parent does, at a fixed `nprobe`.
  bool adaptive = true;

  /// If false, no query is audited, and the same query always gets the same answer. Searches then
  /// use what audits or calibrate() confirmed before, and are otherwise cautious.
  bool learning = true;

  /// The most threads that a batch, an add or training may use. 0 leaves it to OpenMP.
  int max_threads = 0;

  /// If true, a single query may use those threads too, in the steps that are heavy enough.
  bool parallel_query = false;

  /// Sets a floor on the lists read; 1 lifts it. Writing the field `nprobe` does the same, unless
  /// that holds the value already.
  void set_nprobe(size_t nprobe);

  /// Calibrates on sample queries, which are not kept. A thousand are enough.
  void calibrate(idx_t n, const float* queries);

  /// Rebuilds what we derive from lists, centroids and codebooks, and calibrates on stored vectors.
  /// Only needed after writing to their memory directly, and then before any other call.
  void resync();

  /// For lossy codes: keeps a copy of each vector added, and re-ranks with it. The index must be
  /// empty. From then on, adding an id that is in use is an error.
  void keep_originals(Precision precision = Precision::fp32);

  /// Moves the kept originals to a nameless file in `folder`, so that they need not fit in memory.
  /// A saved index still holds them.
  void map_originals(const std::string& folder);

  /// For lossy codes: re-ranks with vectors from the host. Call it again after loading.
  void supply_originals(OriginalsCallback callback);

  /// For whole float vectors: links each to so many of its neighbours, from 8 to 128, now and as it
  /// is added. Searches follow the links where that is quicker than lists. 0 removes them.
  void set_links(size_t count = kDefaultLinks);
  size_t links() const;

  ProbeOptions probe_options() const;

  /// Recalibrates.
  void set_probe_options(const ProbeOptions& options);

  /// Of all searches, or of those with a label. The empty label gives those that had none.
  Statistics statistics(std::optional<std::string_view> label = {}) const;

  /// The IVF index that these settings steer.
  faiss::IndexIVF& ivf() const;

  /// For this library's own use.
  Core& core() const { return *core_; }

  Adaptive(const Adaptive&) = delete;
  Adaptive& operator=(const Adaptive&) = delete;

 protected:
  Adaptive();
  ~Adaptive();

  std::unique_ptr<Core> core_;
};

/// Sends the calls of a stock IVF class through the core.
template <class Stock>
struct IndexIVFAdaptive : Stock, Adaptive {
  void train(idx_t n, const float* x) override;

  /// An id that is already present gets a second entry, as in FAISS. An automatic id is one more
  /// than the largest since the last reset().
  void add_with_ids(idx_t n, const float* x, const idx_t* xids) override;
  void add_core(idx_t n, const float* x, const idx_t* xids, const idx_t* precomputed_idx,
                void* inverted_list_context = nullptr) override;
  void add_sa_codes(idx_t n, const uint8_t* codes, const idx_t* xids) override;
  size_t remove_ids(const faiss::IDSelector& sel) override;
  void update_vectors(int n, const idx_t* ids, const float* x) override;
  void reset() override;

  /// The other index may be of our class or of the stock one.
  void check_compatible_for_merge(const faiss::Index& other) const override;
  void merge_from(faiss::Index& other, idx_t add_id = 0) override;

  /// `params` may be of any type; a selector in it is obeyed.
  void search(idx_t n, const float* x, idx_t k, float* distances, idx_t* labels,
              const faiss::SearchParameters* params = nullptr) const override;
  void search_and_reconstruct(idx_t n, const float* x, idx_t k, float* distances, idx_t* labels,
                              float* recons,
                              const faiss::SearchParameters* params = nullptr) const override;
  void range_search(idx_t n, const float* x, float radius, faiss::RangeSearchResult* result,
                    const faiss::SearchParameters* params = nullptr) const override;

 protected:
  using Stock::Stock;
  IndexIVFAdaptive() = default;

  /// Shares the quantizer and the lists of `stock`, and owns neither.
  explicit IndexIVFAdaptive(Stock& stock);
};

}  // namespace faiss_aps
