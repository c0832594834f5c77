// Applies an IDSelector to many ids at a time.
#pragma once

#include <faiss/impl/IDSelector.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <typeinfo>

namespace faiss_aps {

/// A subclass may have changed is_member, so only the exact type will do.
template <class Selector>
const Selector* exactly(const faiss::IDSelector& selector) {
  return typeid(selector) == typeid(Selector) ? static_cast<const Selector*>(&selector) : nullptr;
}

/// FAISS's own selectors are tested inline. Any other costs a virtual call for each id.
class Filter {
 public:
  /// `selector` must outlive the filter.
  explicit Filter(const faiss::IDSelector& selector);

  /// Writes the positions of the ids that pass, and returns their number. `passed` needs room for
  /// kOverhang more than there are ids.
  size_t select(std::span<const faiss::idx_t> ids, uint32_t* passed) const {
    return select_(ids, passed);
  }

  /// Whether testing it runs none of the user's code.
  static bool is_inline(const faiss::IDSelector& selector) {
    return exactly<faiss::IDSelectorRange>(selector) != nullptr ||
           exactly<faiss::IDSelectorBitmap>(selector) != nullptr ||
           exactly<faiss::IDSelectorBatch>(selector) != nullptr;
  }

  static constexpr size_t kOverhang = 16;

 private:
  std::function<size_t(std::span<const faiss::idx_t>, uint32_t*)> select_;
};

}  // namespace faiss_aps
