#include "faiss_ext/store/storage.h"

#include <faiss/invlists/OnDiskInvertedLists.h>

#include "faiss_ext/error.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {

void track_lists(faiss::IndexIVF& ivf) {
  faiss::InvertedLists* lists = ivf.invlists;
  if (lists == nullptr || !ivf.own_invlists || typeid(*lists) != typeid(faiss::ArrayInvertedLists))
    return;
  ivf.invlists = new TrackedLists(std::move(dynamic_cast<faiss::ArrayInvertedLists&>(*lists)));
  delete lists;
}

Storage::Storage(faiss::IndexIVF& index, std::unique_ptr<Codec> its_codec)
    : StoreParts{index, std::move(its_codec)} {
  track_lists(ivf);
}

const ListStore& Storage::store() const {
  if (store_) return *store_;
  if (!ivf.is_trained) fail("the index is not trained: call train() first");
  fail(
      "the index has no lists that can be read directly, which a recall target needs: set adaptive "
      "= false");
}

void Storage::set_originals(std::unique_ptr<Originals> kept) {
  originals = std::move(kept);
  ++generation_;
  detector.distrust();
}

void Storage::set_links(size_t degree) {
  auto made = degree > 0 ? std::make_unique<Links>(degree, *codec, ids) : nullptr;
  close();
  links = std::move(made);
}

// The detector sees only the count of a quantizer that is not flat.
bool Storage::has_same_centroids() const {
  if (!detector.same_centroids()) return false;
  std::vector<float> now(ivf.d);
  for (size_t list = 0; list < store_->centroids().size(); ++list) {
    ivf.quantizer->reconstruct(static_cast<faiss::idx_t>(list), now.data());
    if (!std::equal(now.begin(), now.end(), store_->centroids().encoding_centroid(list)))
      return false;
  }
  return true;
}

size_t Storage::follow_outside_edits() {
  const bool moved = store_ && !has_same_centroids();
  if (moved) routing_centroids.clear();
  if (moved || !store_ || !detector.same_frame() || !store_->is_in_step()) reopen();
  return store_ ? store_->announce_outside_edits() : 0;
}

void Storage::close() {
  ++generation_;
  store_.reset();
  detector.distrust();
}

void Storage::reopen() {
  close();
  if (!ivf.is_trained || ivf.invlists == nullptr || ivf.invlists->use_iterator) return;
  check_space(ivf);
  if (ivf.nlist == 0 || static_cast<size_t>(ivf.quantizer->ntotal) != ivf.nlist ||
      ivf.invlists->nlist != ivf.nlist) {
    fail(
        "the index has nlist %d, but %d centroids and %d lists: they must be equal, and at least 1",
        ivf.nlist, ivf.quantizer->ntotal, ivf.invlists->nlist);
  }
  if (routing_centroids.size() != ivf.nlist * ivf.d) routing_centroids.clear();
  store_.emplace(*this);
}

void Storage::check_writable(const faiss::IndexIVF& index, const char* action) {
  const faiss::InvertedLists* lists = index.invlists;
  const auto* on_disk = dynamic_cast<const faiss::OnDiskInvertedLists*>(lists);
  if ((on_disk != nullptr && on_disk->read_only) ||
      dynamic_cast<const faiss::ReadOnlyInvertedLists*>(lists) != nullptr || are_views(lists)) {
    fail(
        "cannot %s: the lists are mapped or read-only. Load the index without mmap flags to change "
        "it",
        action);
  }
}

}  // namespace faiss_aps
