#include "maintenance/maintainer_format.h"

#include <nlohmann/json.hpp>

#include "faiss_ext/error.h"
#include "faiss_ext/optional_json.h"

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

std::vector<uint8_t> encode_maintainer(const MaintainerState& state) {
  return nlohmann::json::to_cbor(state);
}

MaintainerState decode_maintainer(std::span<const uint8_t> bytes) {
  MaintainerState state;
  try {
    nlohmann::json::from_cbor(bytes).get_to(state);
  } catch (const nlohmann::json::exception& error) {
    fail("the saved state is damaged: %s", error.what());
  }
  maintenance::check_options(state.scheduler.options);
  maintenance::check_options({.alpha = state.scheduler.alpha, .latency = state.scheduler.profiled});
  return state;
}

}  // namespace faiss_aps
