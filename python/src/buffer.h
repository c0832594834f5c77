// NumPy arrays by way of the buffer protocol, which is several times as quick as nb::ndarray.
#pragma once

#include <faiss/MetricType.h>
#include <nanobind/nanobind.h>

namespace faiss_aps::python {

/// Holds a contiguous array's memory. It needs the GIL, except to read or write that memory.
class Buffer {
 public:
  /// Must be called once, before any buffer is made.
  static void import_numpy();

  /// False unless `x` is an array of float32, of shape (n, d) or (d,), that can be read as it is.
  static Buffer of_vectors(nanobind::handle x, int d) { return {x, d}; }

  /// These make an array, and do not fill it.
  static Buffer of_new_floats(const nanobind::tuple& shape);
  static Buffer of_new_ids(const nanobind::tuple& shape);

  ~Buffer() { PyBuffer_Release(&view_); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  explicit operator bool() const { return view_.obj != nullptr; }
  nanobind::handle array() const { return view_.obj; }

  /// For vectors only.
  faiss::idx_t rows() const { return view_.ndim == 1 ? 1 : view_.shape[0]; }

  template <class T>
  T* data() const {
    return static_cast<T*>(view_.buf);
  }

 private:
  Buffer(nanobind::handle x, int d);
  Buffer(const nanobind::tuple& shape, nanobind::handle dtype);

  Py_buffer view_{};
};

}  // namespace faiss_aps::python
