// An index as plain FAISS can save or clone it.
#pragma once

#include <faiss/Index.h>

#include <memory>
#include <vector>

namespace faiss_aps {

/// A deep copy made of stock classes only, with mapped lists brought into memory.
std::unique_ptr<faiss::Index> clone_as_stock(const faiss::Index& index);

/// The index without its IndexMaintained, for faiss::write_index. It shares the index's data.
class StockView {
 public:
  explicit StockView(const faiss::Index& index) : root_(view(index)) {}

  const faiss::Index& get() const { return *root_; }

 private:
  faiss::Index* view(const faiss::Index& index);

  template <class Wrapper>
  Wrapper* rewrap(const Wrapper& wrapper, faiss::Index* Wrapper::* inner);

  std::vector<std::unique_ptr<faiss::Index>> shells_;
  const faiss::Index* root_;
};

}  // namespace faiss_aps
