#include "faiss_ext/store/list_editor.h"

#include <faiss/IndexHNSW.h>
#include <faiss/IndexIVFPQ.h>
#include <faiss/IndexIVFPQFastScan.h>
#include <faiss/clone_index.h>

#include <algorithm>
#include <cstring>

#include "faiss_ext/scan/selection.h"

namespace faiss_aps {
namespace {

using faiss::idx_t;

void resize_rows(faiss::IndexFlat& flat, size_t rows) {
  flat.codes.resize(rows * flat.code_size);
  flat.ntotal = static_cast<idx_t>(rows);
}

// A table with a row for each list would go stale. We never read it, and FAISS can do without.
void drop_tables(faiss::IndexIVF& ivf) {
  const auto drop = [](auto* index) {
    if (index == nullptr) return;
    index->use_precomputed_table = -1;
    index->precomputed_table.resize(0);
  };
  drop(dynamic_cast<faiss::IndexIVFPQ*>(&ivf));
  drop(dynamic_cast<faiss::IndexIVFPQFastScan*>(&ivf));
}

// Where a flat quantizer or a graph keeps its centroids. Otherwise null.
faiss::IndexFlat* rows_of(faiss::Index* quantizer) {
  const auto* graph = dynamic_cast<faiss::IndexHNSW*>(quantizer);
  return dynamic_cast<faiss::IndexFlat*>(graph != nullptr ? graph->storage : quantizer);
}

bool is_centroid(const float* x, const float* centroid, size_t d, bool by_direction) {
  if (!by_direction) return std::equal(x, x + d, centroid);
  constexpr double kRounding = 1e-6;
  const double along = scan::dot(x, centroid, d);
  return along > 0 &&
         along * along >= (1 - kRounding) * scan::dot(x, x, d) * scan::dot(centroid, centroid, d);
}

}  // namespace

bool codes_keep_centroid(const Storage& storage) {
  return !storage.is_lossless() && storage.ivf.by_residual;
}

bool share_codes(const Storage& storage, size_t a, size_t b) {
  const Centroids& centroids = storage.store().centroids();
  return !codes_keep_centroid(storage) ||
         std::equal(centroids.encoding_centroid(a), centroids.encoding_centroid(a) + centroids.d(),
                    centroids.encoding_centroid(b));
}

void ListEditor::set_nlist(size_t nlist) {
  storage_.close();
  if (auto* blocks = dynamic_cast<faiss::BlockInvertedLists*>(ivf_.invlists)) {
    MirroredLists(ivf_, *blocks).set_count(nlist);
  } else {
    dynamic_cast<TrackedLists&>(*ivf_.invlists).set_count(nlist);
  }
  ivf_.nlist = nlist;
}

void ListEditor::release() {
  storage_.reopen();
  ivf_.direct_map.hashtable.rehash(0);
  TrackedLists* lists = storage_.is_open() ? storage_.store().tracked_ : nullptr;
  if (lists == nullptr || lists->compute_ntotal() > 0) return;
  lists->set_count(0);
  lists->set_count(ivf_.nlist);
}

void ListEditor::swap_quantizer(std::unique_ptr<faiss::Index> quantizer) {
  storage_.store().centroids_.point_at(*quantizer);
  if (std::exchange(ivf_.own_fields, true)) delete ivf_.quantizer;
  ivf_.quantizer = quantizer.release();
  storage_.detector.note_frame(storage_.ids.limit());
  storage_.detector.accept();
}

// The user's quantizer may be shared, or a graph, so lists are edited under a flat one of our own.
faiss::IndexFlat& ListEditor::editable_quantizer() {
  Centroids& centroids = storage_.store().centroids_;
  if (storage_.routing_centroids.empty()) {
    storage_.routing_centroids.assign(centroids[0], centroids[ivf_.nlist]);
    centroids.point_at(*ivf_.quantizer);
  }
  if (!ivf_.own_fields || dynamic_cast<faiss::IndexFlat*>(ivf_.quantizer) == nullptr) {
    auto flat = std::make_unique<faiss::IndexFlat>(ivf_.d, ivf_.quantizer->metric_type);
    flat->add(static_cast<idx_t>(ivf_.nlist), centroids.encoding_centroid(0));
    swap_quantizer(std::move(flat));
  }
  drop_tables(ivf_);
  return dynamic_cast<faiss::IndexFlat&>(*ivf_.quantizer);
}

void ListEditor::add_lists(const Reshape& change) {
  faiss::IndexFlat& quantizer = editable_quantizer();
  ListStore& store = storage_.store();
  std::vector<float>& routing_centroids = storage_.routing_centroids;
  const size_t before = ivf_.nlist;
  const size_t d = ivf_.d;
  storage_.detector.distrust();
  try {
    resize_rows(quantizer, before + change.parents.size());
    for (size_t i = 0; i < change.parents.size(); ++i) {
      const float* encoding_centroid =
          codes_keep_centroid(storage_) && change.parents[i] != Reshape::kNoParent
              ? quantizer.get_xb() + change.parents[i] * d
              : &change.routing_centroids[i * d];
      std::copy_n(encoding_centroid, d, quantizer.get_xb() + (before + i) * d);
    }
    routing_centroids.insert(routing_centroids.end(), change.routing_centroids.begin(),
                             change.routing_centroids.end());
    ivf_.nlist = quantizer.ntotal;
    store.tracked_->set_count(ivf_.nlist);
    store.centroids_.add_lists();
    store.shapes_.add_lists();
    store.open_lists(before);
  } catch (...) {
    // Put the index itself back. What we derive from it is made again when it is next needed.
    store.tracked_->set_count(before);
    storage_.close();
    resize_rows(quantizer, before);
    routing_centroids.resize(before * d);
    ivf_.nlist = before;
    throw;
  }
}

void ListEditor::move_entries(const Reshape& change) {
  ListStore& store = storage_.store();
  const size_t n = change.from.size();
  const bool encode_again =
      store.codec().lossy() && ivf_.by_residual && !codes_keep_centroid(storage_);
  const size_t row_bytes = encode_again ? sizeof(float) * ivf_.d : ivf_.code_size;
  std::vector<idx_t> ids(n);
  std::vector<float> rows((n * row_bytes + sizeof(float) - 1) / sizeof(float));
  auto* bytes = reinterpret_cast<uint8_t*>(rows.data());
  for (size_t i = 0; i < n; ++i) {
    const ListView view = store.open(change.from[i].list);
    const size_t offset = change.from[i].offset;
    ids[i] = view.ids[offset];
    const void* row = view.code(offset);
    if (encode_again) row = store.vector(view, offset, &rows[i * ivf_.d]);
    std::memmove(bytes + i * row_bytes, row, row_bytes);
  }
  std::vector<uint8_t> encoded;
  store.move(change.from, change.to, ids.data(),
             encode_again ? store.codec().encode(change.to, rows.data(), true, encoded) : bytes,
             change.dropped);
}

// The last list takes the number of this empty one, in all that follows FAISS's numbering.
void ListEditor::drop_list(size_t list) {
  ListStore& store = storage_.store();
  auto& quantizer = dynamic_cast<faiss::IndexFlat&>(*ivf_.quantizer);
  const uint32_t last = --ivf_.nlist;
  for (float* rows : {quantizer.get_xb(), storage_.routing_centroids.data()})
    std::memmove(rows + list * ivf_.d, rows + static_cast<size_t>(last) * ivf_.d,
                 sizeof(float) * ivf_.d);
  resize_rows(quantizer, last);
  storage_.routing_centroids.resize(ivf_.nlist * ivf_.d);
  const ListView view = store.open(last);
  for (uint32_t i = 0; i < view.size; ++i)
    store.remap(view.ids[i], {last, i}, Position{static_cast<uint32_t>(list), i});
  store.tracked_->swap_lists(list, last);
  store.tracked_->set_count(last);
  store.centroids_.update(list);
  store.shapes_.replace_by_last(list);
  storage_.ids.replace_by_last(list);
  storage_.detector.note_frame(storage_.ids.limit());
}

std::vector<ListId> ListEditor::reshape(const Reshape& change) {
  add_lists(change);
  std::vector<ListId> ids(storage_.ids.by_number().begin(), storage_.ids.by_number().end());
  move_entries(change);
  for (const uint32_t list : change.dropped) drop_list(list);
  auto& places = ivf_.direct_map.hashtable;
  if (places.size() < places.bucket_count() / 4) places.rehash(0);
  return ids;
}

// A cluster of one training vector has that vector as its centroid. Lossy codes do not show that,
// but its code is then the centroid's own. They depend on the centroid, so it stays until they go.
std::vector<uint32_t> ListEditor::lists_centred_on(std::span<const Position> positions) const {
  const ListStore& store = storage_.store();
  const Centroids& centroids = store.centroids();
  std::vector<uint32_t> found;
  std::vector<uint8_t> own_code;
  std::vector<float> buffer(ivf_.d);
  for (auto run = positions.begin();
       run != positions.end() && rows_of(ivf_.quantizer) != nullptr;) {
    const ListView view = store.open(run->list);
    const float* centroid = centroids.encoding_centroid(view.list);
    const auto end =
        std::find_if(run, positions.end(), [&](Position p) { return p.list != view.list; });
    const bool lossy = store.codec().lossy();
    const bool can_change = !lossy || std::cmp_equal(end - run, view.size);
    if (lossy && can_change)
      store.codec().encode(std::array{static_cast<idx_t>(view.list)}, centroid, true, own_code);
    const auto gives_away = [&](Position p) {
      return lossy ? std::equal(own_code.begin(), own_code.end(), view.code(p.offset))
                   : is_centroid(store.vector(view, p.offset, buffer.data()), centroid, ivf_.d,
                                 centroids.by_direction());
    };
    if (can_change && std::any_of(run, end, gives_away)) found.push_back(view.list);
    run = end;
  }
  return found;
}

// The mean of the list's vectors or, if it has none, of the two nearest centroids.
std::vector<float> ListEditor::other_centroid(size_t list) const {
  const ListStore& store = storage_.store();
  const Centroids& centroids = store.centroids();
  const ListView view = store.open(list);
  const size_t d = ivf_.d;
  std::vector<float> mean(d);
  std::vector<float> buffer(d);
  const auto add = [&](const float* x, size_t count) {
    for (size_t j = 0; j < d; ++j) mean[j] += x[j] / static_cast<float>(count);
  };
  for (size_t i = 0; i < view.size; ++i) add(store.vector(view, i, buffer.data()), view.size);
  if (view.size == 0) {
    scan::Router::Scratch scratch;
    scan::Selection selection;
    const std::span<float> distances = centroids.router().distances(centroids[list], scratch);
    distances[list] = INFINITY;
    selection.reset(distances);
    for (const uint32_t near :
         selection.next(2, INFINITY).first(std::min<size_t>(2, ivf_.nlist - 1)))
      add(centroids[near], 2);
  }
  if (centroids.by_direction()) normalise(mean.data(), d, mean.data());
  return mean;
}

void ListEditor::replace_centroid(size_t list) {
  ListStore& store = storage_.store();
  const std::vector<float> centroid = other_centroid(list);
  if (!ivf_.own_fields)
    swap_quantizer(std::unique_ptr<faiss::Index>(faiss::clone_index(ivf_.quantizer)));
  drop_tables(ivf_);
  std::ranges::copy(centroid, rows_of(ivf_.quantizer)->get_xb() + list * ivf_.d);
  if (!storage_.routing_centroids.empty())
    std::ranges::copy(centroid, &storage_.routing_centroids[list * ivf_.d]);
  store.centroids_.update(list);
  storage_.detector.note_frame(storage_.ids.limit());
  for (StoreListener* listener : store.listeners_) listener->opened(store.open(list));
  store.announce(list, 0);
  store.shapes_.publish(list);
}

}  // namespace faiss_aps
