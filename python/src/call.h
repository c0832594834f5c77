// One search's settings, in the form that each layer of its index accepts.
#pragma once

#include <faiss/IndexHNSW.h>
#include <faiss/IndexIDMap.h>
#include <faiss/IndexRefine.h>
#include <faiss_aps/adaptive.h>

#include <optional>
#include <span>

namespace faiss_aps::python {

/// FAISS's wrappers each want parameters of their own type, and its id map drops them from a range
/// search and hides its ids from a refinement. So a call goes round the id map, and nests the rest.
class Call {
 public:
  /// `settings` may be null. An `nprobe` or `max_codes` of 0 in it is unset.
  Call(faiss::Index& root, const SearchParametersAPS* settings);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  /// What to search, and with what.
  const faiss::Index& index() const { return *index_; }
  const faiss::SearchParameters* parameters() const { return parameters_; }

  /// Turns the labels that index() gave into the user's ids.
  void translate(std::span<idx_t> labels) const;

 private:
  faiss::SearchParameters* for_innermost();

  const faiss::IndexIDMap* id_map_;
  faiss::Index* index_;
  faiss::SearchParameters* parameters_ = nullptr;
  SearchParametersAPS ours_;
  faiss::SearchParametersHNSW graph_;
  faiss::IndexRefineSearchParameters refine_;
  std::optional<faiss::IDSelectorTranslated> translated_;
};

}  // namespace faiss_aps::python
