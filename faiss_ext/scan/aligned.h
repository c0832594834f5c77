// Storage for what kernels read.
#pragma once

#include <algorithm>
#include <boost/align/aligned_allocator.hpp>
#include <vector>

namespace faiss_aps::scan {

/// Starts on a cache line.
template <class T>
using Aligned = std::vector<T, boost::alignment::aligned_allocator<T, 64>>;

/// An eighth to spare keeps appends amortised without doubling the memory.
template <class Vector>
void reserve_sparingly(Vector& values, size_t size) {
  if (size > values.capacity()) values.reserve(std::max(size, values.size() + values.size() / 8));
}

template <class Vector>
void resize_sparingly(Vector& values, size_t size) {
  reserve_sparingly(values, size);
  values.resize(size);
}

}  // namespace faiss_aps::scan
