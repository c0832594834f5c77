#pragma once

#include <faiss/invlists/InvertedLists.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "faiss_ext/store/list_ids.h"

namespace faiss_aps {

/// One list, open for reading. Unlike FAISS's scoped pointers it can be moved.
class ListView {
 public:
  ListView(const faiss::InvertedLists& lists, size_t number, ListId its_id = 0)
      : list(number),
        id(its_id),
        size(lists.list_size(number)),
        code_size_(lists.code_size),
        lease_(nullptr, {}) {
    if (size == 0) return;
    codes = lists.get_codes(list);
    ids = lists.get_ids(list);
    lease_ = {&lists, {list, codes, ids}};
  }

  const uint8_t* code(size_t offset) const { return codes + offset * code_size_; }

  size_t list;  ///< FAISS's number for it
  ListId id;
  size_t size;
  const uint8_t* codes = nullptr;
  const faiss::idx_t* ids = nullptr;

 private:
  struct Release {
    size_t list;
    const uint8_t* codes;
    const faiss::idx_t* ids;

    void operator()(const faiss::InvertedLists* lists) const {
      lists->release_codes(list, codes);
      lists->release_ids(list, ids);
    }
  };

  size_t code_size_;
  std::unique_ptr<const faiss::InvertedLists, Release> lease_;
};

}  // namespace faiss_aps
