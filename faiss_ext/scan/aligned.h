// A vector whose storage starts on a cache line.
#pragma once

#include <boost/align/aligned_allocator.hpp>
#include <vector>

namespace faiss_aps::scan {

template <class T>
using Aligned = std::vector<T, boost::alignment::aligned_allocator<T, 64>>;

}  // namespace faiss_aps::scan
