#include "faiss_ext/store/mirrored_lists.h"

#include <utility>

namespace faiss_aps {

MirroredLists::MirroredLists(const faiss::IndexIVF& ivf, faiss::BlockInvertedLists& blocks)
    : TrackedLists(faiss::ArrayInvertedLists(ivf.nlist, ivf.code_size)),
      blocks_(blocks),
      packer_(ivf.get_CodePacker()),
      blank_(ivf.code_size) {
  for (size_t list = 0; list < nlist; ++list) {
    TrackedLists::resize(list, blocks.list_size(list));
    for (size_t i = 0; i < blocks.list_size(list); ++i) {
      ids[list][i] = blocks.ids[list][i];
      packer_->unpack_1(blocks.codes[list].data(), i, &codes[list][i * code_size]);
    }
  }
}

void MirroredLists::update_entries(size_t list, size_t offset, size_t n,
                                   const faiss::idx_t* new_ids, const uint8_t* new_codes) {
  TrackedLists::update_entries(list, offset, n, new_ids, new_codes);
  for (size_t i = 0; i < n; ++i) {
    blocks_.ids[list][offset + i] = new_ids[i];
    packer_->pack_1(new_codes + i * code_size, offset + i, blocks_.codes[list].data());
  }
}

void MirroredLists::resize(size_t list, size_t size) {
  // The rest of a block is saved too, so it must not keep a removed code.
  for (size_t i = size; i < list_size(list); ++i)
    packer_->pack_1(blank_.data(), i, blocks_.codes[list].data());
  blocks_.resize(list, size);
  TrackedLists::resize(list, size);
}

void MirroredLists::set_count(size_t count) {
  blocks_.ids.resize(count);
  blocks_.codes.resize(count);
  blocks_.nlist = count;
  TrackedLists::set_count(count);
}

void MirroredLists::swap_lists(size_t a, size_t b) {
  std::swap(blocks_.ids[a], blocks_.ids[b]);
  // Member by member: FAISS's aligned tables would be copied.
  std::swap(blocks_.codes[a].tab.ptr, blocks_.codes[b].tab.ptr);
  std::swap(blocks_.codes[a].tab.numel, blocks_.codes[b].tab.numel);
  std::swap(blocks_.codes[a].numel, blocks_.codes[b].numel);
  TrackedLists::swap_lists(a, b);
}

size_t MirroredLists::packed_bytes() const {
  size_t sum = 0;
  for (size_t list = 0; list < nlist; ++list)
    sum += blocks_.codes[list].tab.nbytes() + sizeof(faiss::idx_t) * blocks_.ids[list].capacity();
  return sum;
}

}  // namespace faiss_aps
