// The NumPy arrays that cross the boundary. Python has converted them, so none is copied here.
#pragma once

#include <absl/strings/str_format.h>
#include <faiss/MetricType.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

namespace faiss_aps::python {

namespace nb = nanobind;
using faiss::idx_t;

template <class T, size_t Rank>
using Array = nb::ndarray<T, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;
using Vectors = Array<const float, 2>;
using Ids = Array<const idx_t, 1>;
using Bytes = Array<const uint8_t, 1>;

/// Raises ValueError.
template <class... Args>
[[noreturn]] void refuse(const absl::FormatSpec<Args...>& format, const Args&... args) {
  throw std::invalid_argument(absl::StrFormat(format, args...));
}

/// The number of vectors, once they are known to have `d` columns.
template <class Matrix>
idx_t rows_of(const Matrix& x, size_t d) {
  if (x.shape(1) != d)
    refuse("the vectors have %d columns, and the index has d = %d", x.shape(1), d);
  return static_cast<idx_t>(x.shape(0));
}

/// Hands the vector's memory to NumPy.
template <class T>
nb::object to_numpy(std::vector<T> values) {
  auto kept = std::make_unique<std::vector<T>>(std::move(values));
  const nb::capsule owner(kept.get(),
                          [](void* p) noexcept { delete static_cast<std::vector<T>*>(p); });
  std::vector<T>& held = *kept.release();
  return nb::ndarray<nb::numpy, T, nb::ndim<1>>(held.data(), {held.size()}, owner).cast();
}

}  // namespace faiss_aps::python
