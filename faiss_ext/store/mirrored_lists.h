// FastScan packs its codes in blocks that cannot be read or edited one at a time. This holds the
// same codes in rows, and writes each edit through to the blocks.
#pragma once

#include <faiss/IndexIVF.h>
#include <faiss/impl/CodePacker.h>
#include <faiss/invlists/BlockInvertedLists.h>

#include <memory>
#include <vector>

#include "faiss_ext/store/tracked_lists.h"

namespace faiss_aps {

class MirroredLists final : public TrackedLists {
 public:
  MirroredLists(const faiss::IndexIVF& ivf, faiss::BlockInvertedLists& blocks);

  void update_entries(size_t list, size_t offset, size_t n, const faiss::idx_t* new_ids,
                      const uint8_t* new_codes) override;
  void resize(size_t list, size_t size) override;
  void set_count(size_t count) override;
  void swap_lists(size_t a, size_t b) override;

  /// Of the blocks.
  size_t packed_bytes() const;

 private:
  faiss::BlockInvertedLists& blocks_;
  std::unique_ptr<faiss::CodePacker> packer_;
  std::vector<uint8_t> blank_;  // a code of zeros
};

}  // namespace faiss_aps
