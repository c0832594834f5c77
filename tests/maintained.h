// Maintained indexes whose decisions do not depend on this machine's speed.
#pragma once

#include "tests/support.h"

namespace faiss_aps::test {

inline LatencyTable fixed_latency() { return {{{0, 0.128}, {1000, 1.128}}, 0.001}; }

inline IndexMaintained& maintained(const IndexPtr& index) {
  return dynamic_cast<IndexMaintained&>(*index);
}

inline IndexPtr make_maintained(int d, const std::string& description,
                                MaintenanceOptions options = {},
                                faiss::MetricType metric = faiss::METRIC_L2) {
  IndexPtr index(faiss_aps::index_factory(d, description.c_str(), metric));
  options.latency = fixed_latency();
  maintained(index).set_maintenance_options(options);
  return index;
}

}  // namespace faiss_aps::test
