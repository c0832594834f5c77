#include "sqlite/nearest.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace faiss_aps::sqlite {
namespace {

constexpr int64_t kFirstK = 10;  // the usual LIMIT
constexpr int64_t kGrowth = 4;   // all earlier searches together are a third of the last
constexpr int64_t kLast = std::numeric_limits<int64_t>::max();

// Smaller is nearer under every metric.
double distance_from(float score, Metric metric) {
  if (metric == Metric::l2) return std::sqrt(std::max<double>(score, 0));
  return metric == Metric::cosine ? std::clamp(1.0 - score, 0.0, 2.0) : 0.0 - score;
}

// The score that just fails to be within `distance`, since a range search is strict.
float radius_beyond(double distance, Metric metric) {
  if (metric == Metric::l2)
    return std::nextafter(static_cast<float>(std::pow(std::max(distance, 0.0), 2)), INFINITY);
  if (metric == Metric::cosine && distance >= 2) return -INFINITY;
  const double score = (metric == Metric::cosine ? 1 : 0) - distance;
  return std::nextafter(static_cast<float>(score), -INFINITY);
}

}  // namespace

Nearest::Nearest(Table& table, Query& query, bool in_order)
    : table_(table),
      query_(query),
      in_order_(in_order),
      k_(query.vector.empty() ? 0 : query.k.value_or(query.limit > 0 ? query.limit : kFirstK)) {
  FaissApsParameters* made = nullptr;
  call_(faiss_aps_parameters_new, &made);
  parameters_.reset(made);
  if (query.recall) call_(faiss_aps_parameters_set_recall_target, made, *query.recall);
  if (query.confidence) call_(faiss_aps_parameters_set_confidence, made, *query.confidence);
  make_filter();
  if (k_ > 0 && !query.k && query.limit == 0 && !in_order && std::isfinite(query.farthest))
    search_range();
  search_until_found();
}

void Nearest::make_filter() {
  Rowids& rowids = query_.rowids;
  FaissApsFilter* made = nullptr;
  if (rowids.least >= rowids.most && !rowids.listed) rowids.listed = {{rowids.least}};
  if (rowids.listed) {
    std::erase_if(*rowids.listed, [&](int64_t id) { return !rowids.spans(id); });
    if (rowids.listed->empty()) k_ = 0;
    call_(faiss_aps_filter_ids, &made, rowids.listed->size(), rowids.listed->data());
  } else if (rowids.is_bounded() && (rowids.most < kLast || !table_.store.contains(kLast))) {
    call_(faiss_aps_filter_range, &made, rowids.least, std::min(rowids.most, kLast - 1) + 1);
  } else if (rowids.is_bounded()) {
    // A filter by range, which is quicker, cannot take in the last rowid.
    const auto spans = [](void* context, int64_t id) {
      return static_cast<int>(static_cast<const Rowids*>(context)->spans(id));
    };
    call_(faiss_aps_filter_callback, &made, +spans, &rowids);
  }
  filter_.reset(made);
  call_(faiss_aps_parameters_set_filter, parameters_.get(), made);
}

// A wider search adds only its farther results, which are the ones that it misses most. Halving the
// misses makes up for that. Lossy codes may allow no higher target.
void Nearest::aim_higher() {
  const FaissApsIndex* index = table_.mirror.current();
  if (faiss_aps_has_layout(index) == 0) return;
  float target = 0;
  call_(faiss_aps_get_recall_target, index, &target);
  call_(faiss_aps_parameters_set_recall_target, parameters_.get(),
        (1 + query_.recall.value_or(target)) / 2);
}

void Nearest::search() {
  if (!std::exchange(is_first_, false)) aim_higher();
  const FaissApsIndex* index = table_.mirror.current();
  const int64_t rows = faiss_aps_ntotal(index);
  const int64_t k = std::clamp<int64_t>(rows, 1, k_);
  std::vector<float> scores(k);
  std::vector<int64_t> ids(k);
  call_(faiss_aps_search_with_params, index, 1, query_.vector.data(), k, parameters_.get(),
        scores.data(), ids.data());
  k_ = query_.k || k >= rows ? 0 : kGrowth * k;
  hits_.reserve(k);
  for (int64_t i = 0; i < k; ++i) {
    const double distance = distance_from(scores[i], table_.options.metric);
    // A missing result is known by its score, as -1 is a rowid like any other.
    if (std::abs(scores[i]) == std::numeric_limits<float>::max() || distance > query_.farthest) {
      k_ = 0;
      break;
    }
    if (!given_.contains(ids[i]) && !(in_order_ && distance < reached_))
      hits_.push_back({ids[i], distance});
  }
}

void Nearest::search_range() {
  const Metric metric = table_.options.metric;
  FaissApsRangeResult* made = nullptr;
  call_(faiss_aps_range_result_new, &made, 1);
  const RangeResult result(made);
  call_(faiss_aps_range_search_with_params, table_.mirror.current(), 1, query_.vector.data(),
        radius_beyond(query_.farthest, metric), parameters_.get(), made);
  const size_t* lims = nullptr;
  const float* scores = nullptr;
  const int64_t* ids = nullptr;
  call_(faiss_aps_range_result_get, made, &lims, &scores, &ids);
  hits_.reserve(lims[1]);
  for (size_t i = 0; i < lims[1]; ++i) hits_.push_back({ids[i], distance_from(scores[i], metric)});
  std::ranges::sort(hits_, {}, &Hit::distance);
  k_ = 0;
}

void Nearest::search_until_found() {
  while (at_ == hits_.size() && k_ > 0) {
    for (const Hit& hit : hits_) given_.insert(hit.id);
    if (!hits_.empty()) reached_ = hits_.back().distance;
    hits_.clear();
    at_ = 0;
    search();
  }
}

void Nearest::advance() {
  ++at_;
  search_until_found();
}

}  // namespace faiss_aps::sqlite
