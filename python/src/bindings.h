// The parts of the module faiss_aps._core. Its types are in faiss_aps/_core.pyi.
#pragma once

#include <nanobind/nanobind.h>

#include "python/src/handle.h"

namespace faiss_aps::python {

using HandleClass = nanobind::class_<Handle>;

void bind_making(nanobind::module_& module, HandleClass& handle);
void bind_reading(nanobind::module_& module, HandleClass& handle);
void bind_selectors(nanobind::module_& module);
void bind_settings(HandleClass& handle);
void bind_writing(HandleClass& handle);

}  // namespace faiss_aps::python
