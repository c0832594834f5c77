// Everything that differs between the FAISS versions that we support, found by feature.
#pragma once

#include <faiss/IndexIVF.h>
#include <faiss/impl/io.h>
#include <faiss/index_io.h>
#include <faiss/invlists/InvertedLists.h>

#if __has_include(<faiss/IndexIVFRaBitQ.h>)
#include <faiss/IndexIVFRaBitQ.h>
#endif
#if __has_include(<faiss/impl/mapped_io.h>)
#include <faiss/impl/mapped_io.h>
#endif

#include <algorithm>
#include <cstdio>
#include <memory>
#include <typeinfo>
#include <vector>

namespace faiss_aps {

/// From 1.11, a list may be a view of a mapped file, and resizing one aborts.
template <class List>
bool is_view(const List& list) {
  if constexpr (requires { list.is_owned; }) {
    return !list.is_owned;
  } else {
    return false;
  }
}

/// Whether the lists are such views. FAISS maps no empty list.
inline bool are_views(const faiss::InvertedLists* lists) {
  const auto* arrays = dynamic_cast<const faiss::ArrayInvertedLists*>(lists);
  if (arrays == nullptr) return false;
  const auto first =
      std::ranges::find_if(arrays->ids, [](const auto& ids) { return std::size(ids) > 0; });
  return first != arrays->ids.end() && is_view(*first);
}

/// The flag of read_index that gives views, or 0; and the reader that it needs, or null.
#if __has_include(<faiss/impl/mapped_io.h>)
inline constexpr int kMapViewsFlag = faiss::IO_FLAG_MMAP_IFC;
inline std::unique_ptr<faiss::IOReader> reader_of_views(FILE* file) {
  auto reader = std::make_unique<faiss::MappedFileIOReader>(
      std::make_shared<faiss::MmappedFileMappingOwner>(file));
  reader->pos = ftello(file);
  return reader;
}
#else
inline constexpr int kMapViewsFlag = 0;
inline std::unique_ptr<faiss::IOReader> reader_of_views(FILE* /*file*/) { return nullptr; }
#endif

/// RaBitQ came in 1.11.
#if __has_include(<faiss/IndexIVFRaBitQ.h>)
inline constexpr bool kHasRabitq = true;
inline bool is_rabitq(const faiss::IndexIVF& ivf) {
  return typeid(ivf) == typeid(faiss::IndexIVFRaBitQ);
}
#else
inline constexpr bool kHasRabitq = false;
inline bool is_rabitq(const faiss::IndexIVF& /*ivf*/) { return false; }
#endif

/// The std::vector behind a list. It is empty for a view.
template <class List>
auto& storage_of(List& list) {
  if constexpr (requires { list.owned_data; }) {
    return list.owned_data;
  } else {
    return list;
  }
}

/// The bytes of heap that a list holds.
template <class List>
size_t heap_bytes(const List& list) {
  return storage_of(list).capacity() * sizeof(typename List::value_type);
}

/// Resizes a vector of lists, and leaves each list's values where they are. From 1.11, a list
/// cannot promise to move without throwing, so resize() would copy them all.
template <class List>
void resize_in_place(std::vector<List>& lists, size_t count) {
  if (count > lists.capacity()) {
    std::vector<List> larger;
    larger.reserve(std::max(count, 2 * lists.size()));
    for (List& list : lists) larger.push_back(std::move(list));
    lists.swap(larger);
  }
  lists.resize(count);
}

/// Makes room for `size` values, with a quarter to spare where resize() would double the memory.
template <class List>
void grow(List& list, size_t size) {
  if (size <= storage_of(list).capacity() || is_view(list)) return;
  storage_of(list).reserve(std::max(size, list.size() + list.size() / 4));
  list.resize(list.size());  // From 1.11 it keeps a pointer of its own.
}

}  // namespace faiss_aps
