#include "python/src/buffer.h"

#include <string_view>

namespace faiss_aps::python {
namespace {

namespace nb = nanobind;

// Never released, as a daemon thread may search past the end of the interpreter.
struct {
  nb::handle ndarray;
  nb::handle empty;
  nb::handle float32;
  nb::handle int64;
} numpy;

}  // namespace

void Buffer::import_numpy() {
  const nb::module_ module = nb::module_::import_("numpy");
  numpy = {.ndarray = nb::getattr(module, "ndarray").release(),
           .empty = nb::getattr(module, "empty").release(),
           .float32 = module.attr("dtype")("float32").release(),
           .int64 = module.attr("dtype")("int64").release()};
}

Buffer Buffer::of_new_floats(const nb::tuple& shape) { return {shape, numpy.float32}; }

Buffer Buffer::of_new_ids(const nb::tuple& shape) { return {shape, numpy.int64}; }

Buffer::Buffer(nb::handle x, int d) {
  if (!x.type().is(numpy.ndarray)) return;
  if (PyObject_GetBuffer(x.ptr(), &view_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return;
  }
  // The format of unaligned or byte-swapped floats has a prefix.
  const bool is_ready = std::string_view(view_.format) == "f" &&
                        (view_.ndim == 1 || view_.ndim == 2) && view_.shape[view_.ndim - 1] == d;
  if (!is_ready) PyBuffer_Release(&view_);
}

Buffer::Buffer(const nb::tuple& shape, nb::handle dtype) {
  if (PyObject_GetBuffer(numpy.empty(shape, dtype).ptr(), &view_, PyBUF_WRITABLE) != 0)
    throw nb::python_error();
}

}  // namespace faiss_aps::python
