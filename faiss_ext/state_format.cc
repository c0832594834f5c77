#include "faiss_ext/state_format.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "faiss_ext/cbor.h"

namespace faiss_aps {
namespace {

using cbor::require;

template <class Rung>
bool ascends(const std::vector<Rung>& ladder) {
  size_t below = 0;
  return std::ranges::all_of(
      ladder, [&](const Rung& rung) { return std::exchange(below, rung.k) < rung.k; });
}

void check(const probe::Outcomes& outcomes) {
  const auto& counts = outcomes.counts;
  require(std::accumulate(counts.begin(), counts.end(), size_t{0}) == outcomes.needs.size() &&
              std::ranges::count(counts, 0) == 0,
          "its outcomes do not add up");
}

}  // namespace

namespace probe {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcomes, needs, counts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Rung, k, weights, outcomes, mean, spread)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Calibration, ladder, estimate_share, needed_reach)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CodeLoss::Rung, k, by_hits)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(CodeLoss, ladder, imputed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Drift, reference, seen, squares, above, below)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Learned, trusting, outcomes, drift, dimension_scale, queries,
                                   audits, epoch, audit_work, missed, yield_left, needed_reach,
                                   far_audits)

}  // namespace probe

void to_json(cbor::Value& out, const ProbeOptions& options) {
  out["geometry"] = options.geometry->name();
  out["dimension"] = options.dimension;
  out["fixed_dimension"] = options.fixed_dimension;
  out["stop_rule"] = options.stop_rule;
}

void from_json(const cbor::Value& in, ProbeOptions& options) {
  options = {find_geometry(in.at("geometry")), in.at("dimension"), in.at("fixed_dimension"),
             in.at("stop_rule")};
  require(options.fixed_dimension >= 0 && std::isfinite(options.fixed_dimension),
          "its dimension is not a size");
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Neighbours, depth, horizon, keys, ids)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StandingQuery, vector, source, priority, weight, met, unmet)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_ONLY_SERIALIZE(StandingQueries::State, centre, queries, seen,
                                                  arrivals)

void from_json(const cbor::Value& in, StandingQueries::State& state) {
  in.at("centre").get_to(state.centre);
  in.at("seen").get_to(state.seen);
  if (in.contains("arrivals")) {
    in.at("arrivals").get_to(state.arrivals);
    in.at("queries").get_to(state.queries);
    return;
  }
  // An older file has queries of equal weight, which have met every vector.
  in.at("early").get_to(state.early);
  in.at("early_ids").get_to(state.early_ids);
  for (const cbor::Value& query : in.at("queries")) {
    if (query.at("source").is_null()) continue;
    state.queries.push_back({.vector = query.at("vector").get<std::vector<uint8_t>>(),
                             .source = query.at("source"),
                             .met = query});
  }
  if (state.queries.empty()) state.seen = 0;
  const auto seen = static_cast<float>(std::max(state.seen, state.queries.size()));
  for (size_t i = 0; i < state.queries.size(); ++i) {
    state.queries[i].priority = seen / static_cast<float>(i + 1);
    state.queries[i].weight = seen / static_cast<float>(state.queries.size());
  }
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gauges, longest, error_scale, fixed_recall, code_loss)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ledger, next_id, ids_are_positions, calibrated_size,
                                   calibrated_nlist, changes, epoch, epoch_changes, own_nprobe,
                                   own_nprobe_target, asked_nlist, scaled_nprobe, nprobe_share,
                                   reached_target)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EngineState, recall_target, confidence, adaptive, learning,
                                   spherical, ledger, options, gauges, calibration, learned,
                                   standing, centres, has_originals)

std::vector<uint8_t> encode_state(const EngineState& state) { return cbor::encode(state); }

EngineState decode_state(std::span<const uint8_t> bytes) {
  auto state = cbor::decode<EngineState>(bytes);
  require(ascends(state.calibration.ladder) && ascends(state.gauges.code_loss.ladder),
          "its calibration is out of order");
  require(state.gauges.code_loss.imputed >= 0 && state.gauges.code_loss.imputed <= 1,
          "a share is outside 0 to 1");
  for (const probe::Rung& rung : state.calibration.ladder) check(rung.outcomes);
  for (const auto& [key, learned] : state.learned) {
    check(learned.outcomes);
    require(learned.dimension_scale > 0 && std::isfinite(learned.dimension_scale),
            "a dimension scale is not positive");
  }
  require(state.ledger.next_id >= 0, "the next id is negative");
  return state;
}

}  // namespace faiss_aps
