#include "sqlite/nearest.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <utility>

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

template <class T>
void append_bytes(std::string& out, std::span<const T> values) {
  out.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

}  // namespace

Nearest::Nearest(Table& table, Query& query, bool in_order)
    : table_(table), query_(query), in_order_(in_order && !query.k) {
  FaissApsParameters* made = nullptr;
  call_(faiss_aps_parameters_new, &made);
  parameters_.reset(made);
  if (query.recall) call_(faiss_aps_parameters_set_recall_target, made, *query.recall);
  if (query.confidence) call_(faiss_aps_parameters_set_confidence, made, *query.confidence);
  if (query.label) call_(faiss_aps_parameters_set_label, made, query.label->c_str());
  Rowids& rowids = query.rowids;
  if (rowids.least >= rowids.most && !rowids.listed) rowids.listed = {{rowids.least}};
  if (rowids.listed) std::erase_if(*rowids.listed, [&](int64_t id) { return !rowids.spans(id); });
  if (query.vector.empty() || query.k == 0 || (rowids.listed && rowids.listed->empty())) {
    ranking_ = std::make_shared<Ranking>(Ranking{.is_complete = true});
    return;
  }
  const FaissApsIndex* index = table_.index();
  ranking_ = table_.mirror.rankings().find(key());
  search_until_found(index);
}

bool Nearest::is_range() const {
  return !query_.k && query_.limit == 0 && !in_order_ && std::isfinite(query_.farthest);
}

// All that tells one search from another. LIMIT does not, so pages of any size share a ranking.
std::string Nearest::key() const {
  const Rowids& rowids = query_.rowids;
  std::string key{static_cast<char>(in_order_), static_cast<char>(is_range())};
  append_bytes<int64_t>(key, {{query_.k.value_or(-1), rowids.least, rowids.most}});
  append_bytes<double>(
      key, {{query_.recall.value_or(-1), query_.confidence.value_or(-1), query_.farthest}});
  append_bytes<float>(key, query_.vector);
  key.append(query_.label.value_or("")).push_back('\0');
  if (rowids.listed) append_bytes<int64_t>(key, *rowids.listed);
  return key;
}

void Nearest::make_filter() {
  Rowids& rowids = query_.rowids;
  FaissApsFilter* made = nullptr;
  if (rowids.listed) {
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
void Nearest::aim_higher(const FaissApsIndex* index) {
  if (faiss_aps_has_layout(index) == 0) return;
  float target = 0;
  call_(faiss_aps_get_recall_target, index, &target);
  call_(faiss_aps_parameters_set_recall_target, parameters_.get(),
        (1 + query_.recall.value_or(target)) / 2);
}

// Adds the rows that are new to the ranking. Equal distances go by rowid.
void Nearest::append(std::vector<Hit> found) {
  std::vector<Hit>& hits = ranking_->hits;
  if (!hits.empty()) {
    absl::flat_hash_set<int64_t> given(hits.size());
    for (const Hit& hit : hits) given.insert(hit.id);
    std::erase_if(found, [&](const Hit& hit) {
      return given.contains(hit.id) || (in_order_ && hit.distance < hits.back().distance);
    });
  }
  std::ranges::sort(found);
  hits.insert(hits.end(), found.begin(), found.end());
  table_.mirror.rankings().count(found.size());
}

void Nearest::search(const FaissApsIndex* index) {
  int64_t wanted = query_.k.value_or(query_.limit > 0 ? query_.limit : kFirstK);
  if (ranking_->searched_k > 0) {
    wanted = std::max(wanted, kGrowth * ranking_->searched_k);
    aim_higher(index);
  }
  const int64_t rows = faiss_aps_ntotal(index);
  const int64_t k = std::clamp<int64_t>(rows, 1, wanted);
  std::vector<float> scores(k);
  std::vector<int64_t> ids(k);
  call_(faiss_aps_search_with_params, index, 1, query_.vector.data(), k, parameters_.get(),
        scores.data(), ids.data());
  std::vector<Hit> found;
  found.reserve(k);
  for (int64_t i = 0; i < k; ++i) {
    const double distance = distance_from(scores[i], table_.options.metric);
    // A missing result is known by its score, as -1 is a rowid like any other.
    if (std::abs(scores[i]) == std::numeric_limits<float>::max() || distance > query_.farthest)
      break;
    found.push_back({distance, ids[i]});
  }
  const bool is_last = query_.k || k >= rows || std::ssize(found) < k;
  append(std::move(found));
  ranking_->searched_k = k;
  ranking_->is_complete = is_last;
}

void Nearest::search_range(const FaissApsIndex* index) {
  const Metric metric = table_.options.metric;
  FaissApsRangeResult* made = nullptr;
  call_(faiss_aps_range_result_new, &made, 1);
  const RangeResult result(made);
  call_(faiss_aps_range_search_with_params, index, 1, query_.vector.data(),
        radius_beyond(query_.farthest, metric), parameters_.get(), made);
  const size_t* lims = nullptr;
  const float* scores = nullptr;
  const int64_t* ids = nullptr;
  call_(faiss_aps_range_result_get, made, &lims, &scores, &ids);
  std::vector<Hit> found(lims[1]);
  for (size_t i = 0; i < lims[1]; ++i) found[i] = {distance_from(scores[i], metric), ids[i]};
  append(std::move(found));
  ranking_->is_complete = true;
}

void Nearest::search_until_found(const FaissApsIndex* index) {
  while (current() == nullptr && !ranking_->is_complete) {
    make_filter();
    is_range() ? search_range(index) : search(index);
  }
}

void Nearest::advance() {
  ++at_;
  if (current() == nullptr && !ranking_->is_complete) search_until_found(table_.mirror.current());
}

}  // namespace faiss_aps::sqlite
