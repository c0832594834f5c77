// Changing the set of lists, for which FAISS has no interface.

#include <faiss/IndexIVFPQ.h>
#include <faiss/IndexIVFPQFastScan.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "faiss_ext/codec/reranking.h"
#include "faiss_ext/index/core.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/store/mirrored_lists.h"

namespace faiss_aps {
namespace {

void resize_rows(faiss::IndexFlat& flat, size_t rows) {
  flat.codes.resize(rows * flat.code_size);
  flat.ntotal = static_cast<idx_t>(rows);
}

// A table with a row for each list would go stale. We never read it, and FAISS can do without.
template <class Index>
void drop_table(faiss::IndexIVF& ivf) {
  if (auto* index = dynamic_cast<Index*>(&ivf)) {
    index->use_precomputed_table = -1;
    index->precomputed_table.resize(0);
  }
}

}  // namespace

bool Engine::anchored() const {
  return codec_->lossy() && ivf_.by_residual && !(originals_ && originals_->lossless());
}

bool Engine::share_codes(size_t a, size_t b) const {
  const Centroids& centroids = store().centroids();
  return !anchored() ||
         std::equal(centroids.anchor(a), centroids.anchor(a) + centroids.d(), centroids.anchor(b));
}

void Engine::set_nlist(size_t nlist) {
  // Where none was asked for, an nprobe can only be meant as a number.
  if (nlist != ivf_.nlist || nlist == 1)
    ledger_.asked_nlist = ivf_.nlist > 1 ? ivf_.nlist : std::numeric_limits<size_t>::max();
  searchers_.reset();
  store_.reset();
  if (auto* blocks = dynamic_cast<faiss::BlockInvertedLists*>(ivf_.invlists)) {
    MirroredLists(ivf_, *blocks).set_count(nlist);
  } else {
    dynamic_cast<TrackedLists&>(*ivf_.invlists).set_count(nlist);
  }
  ivf_.nlist = nlist;
}

std::unique_ptr<faiss::Index> Engine::swap_quantizer(std::unique_ptr<faiss::Index> quantizer) {
  store_->centroids().point_at(*quantizer);
  std::unique_ptr<faiss::Index> old(ivf_.own_fields ? ivf_.quantizer : nullptr);
  ivf_.quantizer = quantizer.release();
  ivf_.own_fields = true;
  stamp_ = stamp();
  return old;
}

// The user's quantizer may be shared, or a graph, so lists are edited under a flat one of our own.
faiss::IndexFlat& Engine::editable_quantizer() {
  const Centroids& centroids = store().centroids();
  const size_t values = ivf_.nlist * ivf_.d;
  if (centres_.empty()) {
    centres_.assign(centroids[0], centroids[0] + values);
    store_->centroids().point_at(*ivf_.quantizer);
  }
  if (!ivf_.own_fields || dynamic_cast<faiss::IndexFlat*>(ivf_.quantizer) == nullptr) {
    auto flat = std::make_unique<faiss::IndexFlat>(ivf_.d, ivf_.quantizer->metric_type);
    flat->add(static_cast<idx_t>(ivf_.nlist), centroids.anchor(0));
    swap_quantizer(std::move(flat));
  }
  drop_table<faiss::IndexIVFPQ>(ivf_);
  drop_table<faiss::IndexIVFPQFastScan>(ivf_);
  return dynamic_cast<faiss::IndexFlat&>(*ivf_.quantizer);
}

void Engine::add_lists(const Reshape& change) {
  faiss::IndexFlat& quantizer = editable_quantizer();
  const size_t before = ivf_.nlist;
  const size_t d = ivf_.d;
  try {
    resize_rows(quantizer, before + change.parents.size());
    for (size_t i = 0; i < change.parents.size(); ++i) {
      const float* anchor = anchored() && change.parents[i] != Reshape::kNoParent
                                ? quantizer.get_xb() + change.parents[i] * d
                                : &change.centres[i * d];
      std::copy_n(anchor, d, quantizer.get_xb() + (before + i) * d);
    }
    centres_.insert(centres_.end(), change.centres.begin(), change.centres.end());
    ivf_.nlist = quantizer.ntotal;
    store_->add_lists();
  } catch (...) {
    // Put the index itself back. What we derive from it is made again when it is next needed.
    store_->editable_lists().set_count(before);
    searchers_.reset();
    store_.reset();
    stamp_ = 0;
    resize_rows(quantizer, before);
    centres_.resize(before * d);
    ivf_.nlist = before;
    throw;
  }
}

void Engine::move_entries(const Reshape& change) {
  const size_t n = change.from.size();
  const bool encode_again = codec_->lossy() && ivf_.by_residual && !anchored();
  const size_t row_bytes = encode_again ? sizeof(float) * ivf_.d : ivf_.code_size;
  std::vector<idx_t> ids(n);
  std::vector<float> rows((n * row_bytes + sizeof(float) - 1) / sizeof(float));
  auto* bytes = reinterpret_cast<uint8_t*>(rows.data());
  for (size_t i = 0; i < n; ++i) {
    const ListView view = store_->open(change.from[i].list);
    const size_t offset = change.from[i].offset;
    ids[i] = view.ids[offset];
    const void* row = view.code(offset);
    if (encode_again) row = best_vector(*store_, originals_.get(), view, offset, &rows[i * ivf_.d]);
    std::memmove(bytes + i * row_bytes, row, row_bytes);
  }
  std::vector<uint8_t> encoded;
  store_->move(change.from, change.to, ids.data(),
               encode_again ? codec_->encode(change.to, rows.data(), true, encoded) : bytes,
               change.dropped);
}

void Engine::drop_list(size_t list) {
  auto& quantizer = dynamic_cast<faiss::IndexFlat&>(*ivf_.quantizer);
  const size_t last = --ivf_.nlist;
  for (float* rows : {quantizer.get_xb(), centres_.data()})
    std::memmove(rows + list * ivf_.d, rows + last * ivf_.d, sizeof(float) * ivf_.d);
  resize_rows(quantizer, last);
  centres_.resize(last * ivf_.d);
  store_->replace_by_last(list);
}

// An nprobe stands for a share of the lists, or smaller lists would cost recall.
void Engine::scale_nprobe(size_t lists_before) {
  const bool own = ivf_.nprobe == ledger_.own_nprobe || ivf_.nprobe == 1;
  // One that the user chose for more lists than there are yet is no share of these.
  if (!own && (ivf_.nprobe > lists_before || lists_before < ledger_.asked_nlist)) return;
  if (ivf_.nprobe != ledger_.scaled_nprobe)
    ledger_.nprobe_share = static_cast<double>(ivf_.nprobe) / static_cast<double>(lists_before);
  const size_t most = ledger_.nprobe_share < 1 ? std::max<size_t>(1, ivf_.nlist - 1) : ivf_.nlist;
  const auto scaled =
      static_cast<size_t>(std::ceil(ledger_.nprobe_share * static_cast<double>(ivf_.nlist)));
  ivf_.nprobe = ledger_.scaled_nprobe = std::clamp<size_t>(scaled, 1, most);
  ledger_.own_nprobe = own ? ivf_.nprobe : 1;
}

// Each step leaves every vector in exactly one list, so a failure loses only the steps after it.
void Engine::reshape(const Reshape& change) {
  const ThreadLimit limit(settings_.max_threads);
  begin_write("maintain");
  const size_t lists_before = ivf_.nlist;
  stamp_ = 0;
  add_lists(change);
  move_entries(change);
  for (const uint32_t list : change.dropped) drop_list(list);
  scale_nprobe(lists_before);
  if (ivf_.direct_map.hashtable.size() < ivf_.direct_map.hashtable.bucket_count() / 4)
    ivf_.direct_map.hashtable.rehash(0);
  end_write(0, change.from.size());
}

}  // namespace faiss_aps
