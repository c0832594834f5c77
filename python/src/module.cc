#include <faiss/index_io.h>
#include <faiss_aps/maintenance.h>
#include <omp.h>

#include "api/support.h"
#include "python/src/arrays.h"
#include "python/src/bindings.h"

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's own parameter
NB_MODULE(_core, module) {
  using namespace faiss_aps::python;
  // A daemon thread keeps its index past the end of the interpreter, which is no leak to report.
  nb::set_leak_warnings(false);

  HandleClass handle(module, "Handle");
  bind_selectors(module);
  bind_making(module, handle);
  bind_reading(module, handle);
  bind_settings(handle);
  bind_writing(handle);

  module.attr("METRIC_INNER_PRODUCT") = static_cast<int>(faiss::METRIC_INNER_PRODUCT);
  module.attr("METRIC_L2") = static_cast<int>(faiss::METRIC_L2);
  module.attr("METRIC_L1") = static_cast<int>(faiss::METRIC_L1);
  module.attr("METRIC_Linf") = static_cast<int>(faiss::METRIC_Linf);
  module.attr("IO_FLAG_MMAP") = faiss::IO_FLAG_MMAP;
  module.attr("IO_FLAG_READ_ONLY") = faiss::IO_FLAG_READ_ONLY;
  module.attr("__version__") = FAISS_APS_VERSION;

  module.def("pause_background", [] { Unlocked::briefly(faiss_aps::pause_background); });
  module.def("pause_writes", [] { Unlocked::briefly(faiss_aps::pause_writes); });
  module.def("resume_writes", faiss_aps::resume_writes);
  module.def("omp_get_max_threads", [] { return omp_get_max_threads(); });
  module.def("omp_set_num_threads", [](int threads) {
    if (threads < 1) refuse("the number of threads is %d, and must be at least 1", threads);
    omp_set_num_threads(threads);
  });
  module.def(
      "normalize",
      [](const Array<float, 2>& x) {
        Unlocked::run([&](Unlocked&) { faiss_aps::normalise(x.shape(0), x.data(), x.shape(1)); });
      },
      nb::arg().noconvert());
}
