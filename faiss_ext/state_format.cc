#include "faiss_ext/state_format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "faiss_ext/error.h"
#include "faiss_ext/optional_json.h"

namespace faiss_aps {
namespace {

using nlohmann::json;

static_assert(std::endian::native == std::endian::little,
              "arrays are stored as they lie in memory");

template <class T>
json to_bytes(const std::vector<T>& values) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(values.data());
  return json::binary({bytes, bytes + sizeof(T) * values.size()});
}

template <class T>
void from_bytes(const json& in, std::vector<T>& values) {
  const auto& bytes = in.get_binary();
  values.resize(bytes.size() / sizeof(T));
  std::copy_n(bytes.begin(), sizeof(T) * values.size(), reinterpret_cast<uint8_t*>(values.data()));
}

template <class Rung>
bool ascends(const std::vector<Rung>& ladder) {
  size_t below = 0;
  return std::ranges::all_of(
      ladder, [&](const Rung& rung) { return std::exchange(below, rung.k) < rung.k; });
}

void require(bool holds, const char* what) {
  if (!holds) fail("the saved state is damaged: %s", what);
}

}  // namespace

namespace probe {

void to_json(json& out, const Outcomes& outcomes) {
  out = {{"needs", to_bytes(outcomes.needs)}, {"counts", to_bytes(outcomes.counts)}};
}

void from_json(const json& in, Outcomes& outcomes) {
  from_bytes(in.at("needs"), outcomes.needs);
  from_bytes(in.at("counts"), outcomes.counts);
  const auto& counts = outcomes.counts;
  require(std::accumulate(counts.begin(), counts.end(), size_t{0}) == outcomes.needs.size() &&
              std::ranges::count(counts, 0) == 0,
          "its outcomes do not add up");
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Rung, k, weights, outcomes, mean, spread)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Calibration, ladder, estimate_share, needed_reach)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CodeLoss::Rung, k, by_hits)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CodeLoss, ladder)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Drift, reference, seen, squares, above, below)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Learned, trusting, outcomes, drift, dimension_scale, queries,
                                   audits, epoch, audit_work, missed, yield_left, needed_reach,
                                   far_audits)

}  // namespace probe

void to_json(json& out, const ProbeOptions& options) {
  out = {{"geometry", options.geometry->name()},
         {"dimension", options.dimension},
         {"fixed_dimension", options.fixed_dimension},
         {"stop_rule", options.stop_rule}};
}

void from_json(const json& in, ProbeOptions& options) {
  options = {find_geometry(in.at("geometry")), in.at("dimension"), in.at("fixed_dimension"),
             in.at("stop_rule")};
  require(options.fixed_dimension >= 0 && std::isfinite(options.fixed_dimension),
          "its dimension is not a size");
}

void to_json(json& out, const StandingQuery& query) {
  out = {{"vector", to_bytes(query.vector)}, {"source_checksum", query.source_checksum},
         {"source", query.source},           {"depth", query.depth},
         {"horizon", query.horizon},         {"keys", to_bytes(query.keys)},
         {"ids", to_bytes(query.ids)}};
}

void from_json(const json& in, StandingQuery& query) {
  from_bytes(in.at("vector"), query.vector);
  in.at("source_checksum").get_to(query.source_checksum);
  in.at("source").get_to(query.source);
  in.at("depth").get_to(query.depth);
  in.at("horizon").get_to(query.horizon);
  from_bytes(in.at("keys"), query.keys);
  from_bytes(in.at("ids"), query.ids);
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StandingQueries::State, centre, queries, seen, early, early_ids)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gauges, longest, error_scale, fixed_recall, code_loss)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ledger, next_id, ids_are_positions, calibrated_size,
                                   calibrated_nlist, changes, epoch, epoch_changes, own_nprobe,
                                   own_nprobe_target, asked_nlist, scaled_nprobe, nprobe_share,
                                   reached_target)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EngineState, recall_target, confidence, adaptive, learning,
                                   spherical, ledger, options, gauges, calibration, learned,
                                   standing, centres, has_originals)

std::vector<uint8_t> encode_state(const EngineState& state) { return json::to_cbor(state); }

EngineState decode_state(std::span<const uint8_t> bytes) {
  EngineState state;
  try {
    json::from_cbor(bytes).get_to(state);
  } catch (const json::exception& error) {
    require(false, error.what());
  }
  require(ascends(state.calibration.ladder) && ascends(state.gauges.code_loss.ladder),
          "its calibration is out of order");
  for (const auto& [key, learned] : state.learned) {
    require(learned.dimension_scale > 0 && std::isfinite(learned.dimension_scale),
            "a dimension scale is not positive");
  }
  require(state.ledger.next_id >= 0, "the next id is negative");
  return state;
}

}  // namespace faiss_aps
