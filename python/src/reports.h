// The library's reports, as the dataclasses of faiss_aps/_reports.py.
#pragma once

#include <faiss_aps/maintenance.h>
#include <faiss_aps/statistics.h>
#include <nanobind/nanobind.h>

namespace faiss_aps::python {

nanobind::object to_python(const QueryStats& stats);
nanobind::object to_python(const Statistics& stats);
nanobind::object to_python(const MaintenanceReport& report);

}  // namespace faiss_aps::python
