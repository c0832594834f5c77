#include "maintenance/maintainer_format.h"

#include "faiss_ext/io/cbor.h"

namespace faiss_aps {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LatencyTable::Point, size, micros)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LatencyTable, scan, per_list)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MaintenanceOptions, policy, on_writes, alpha, latency)

namespace maintenance {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SchedulerState, options, profiled, hardware, profiled_size,
                                   alpha, alpha_readers, usual_size)
}  // namespace maintenance

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GraphOptions, neighbours, ef_search, ef_construction)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MaintainerState, scheduler, automatic_nlist, graph, waiting_ids,
                                   waiting, last_id)

std::vector<uint8_t> encode_maintainer(const MaintainerState& state) { return cbor::encode(state); }

MaintainerState decode_maintainer(std::span<const uint8_t> bytes) {
  auto state = cbor::decode<MaintainerState>(bytes);
  maintenance::check_options(state.scheduler.options);
  maintenance::check_options({.alpha = state.scheduler.alpha, .latency = state.scheduler.profiled});
  cbor::require(!state.graph || (state.graph->neighbours > 1 && state.graph->ef_search > 0 &&
                                 state.graph->ef_construction > 0),
                "its graph cannot be built");
  return state;
}

}  // namespace faiss_aps
