#include "faiss_ext/io/index_format.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "faiss_ext/io/cbor.h"
#include "faiss_ext/io/envelope.h"
#include "faiss_ext/validation.h"

// The keys are part of the format: none may change. Each record is checked as it is read.
namespace faiss_aps::cbor {
namespace {

template <class Row>
bool ascends(const std::vector<Row>& table) {
  size_t below = 0;
  return std::ranges::all_of(table,
                             [&](const Row& row) { return std::exchange(below, row.k) < row.k; });
}

}  // namespace

void keys(Record& key, probe::Outcomes& x) {
  key("needs", x.required)("counts", x.counts);
  key.require(std::accumulate(x.counts.begin(), x.counts.end(), size_t{0}) == x.required.size() &&
                  std::ranges::count(x.counts, 0) == 0,
              "its outcomes do not add up");
}

void keys(Record& key, probe::Moments& x) {
  key("count", x.count)("mean", x.mean)("scatter", x.scatter);
}

void keys(Record& key, probe::Row& x) {
  key("k", x.k)("weights", x.weights)("outcomes", x.outcomes).optional("signatures", x.signatures);
}

void keys(Record& key, probe::Calibration& x) {
  key("ladder", x.by_k)("estimate_share", x.estimate_share)("needed_reach", x.needed_reach);
  key.optional("from_queries", x.from_queries);
  key.require(ascends(x.by_k), "its calibration is out of order");
}

void keys(Record& key, probe::CodeLoss::Row& x) { key("k", x.k)("by_hits", x.by_hits); }

void keys(Record& key, probe::CodeLoss& x) {
  key("ladder", x.by_k).optional("imputed", x.imputed).optional("changes", x.changes);
  key.require(ascends(x.by_k), "its calibration is out of order");
  key.require(x.imputed >= 0 && x.imputed <= 1, "a share is outside 0 to 1");
}

void keys(Record& key, Measurements& x) {
  key("longest", x.longest)("error_scale", x.error_scale);
  key("fixed_recall", x.fixed_recall)("code_loss", x.code_loss);
}

void keys(Record& key, probe::Evidence& x) {
  key("label", x.kind.label)("k", x.kind.k)("resembles", x.kind.resembles)("filter", x.kind.filter);
  key("filter_name", x.kind.filter_name)("target", x.goal.target)("confidence", x.goal.confidence);
  key("outcomes", x.outcomes)("depths", x.outcomes.depths)("beyond", x.outcomes.beyond);
  key("latest", x.outcomes.latest)("thresholds", x.thresholds)("signatures", x.signatures);
  key("traffic", x.drift.reference)("burstiness", x.drift.burstiness)("change", x.change);
  key("targets", x.targets)("missed", x.missed)("yield_left", x.yield_left);
  const size_t audits = x.outcomes.size();
  key.require(x.outcomes.depths.size() == audits && x.outcomes.beyond.size() == audits &&
                  x.outcomes.latest.size() == audits && x.thresholds.size() == audits &&
                  x.targets.size() == audits && x.signatures.size() == audits,
              "its audits do not add up");
  const auto is_ratio = [](float ratio) { return ratio >= 0 && std::isfinite(ratio); };
  key.require(std::ranges::all_of(x.outcomes.beyond, is_ratio) && x.kind.resembles > 0 &&
                  x.goal.target > 0 && x.goal.target <= 1 && x.goal.confidence >= 0 &&
                  x.goal.confidence < 1 && x.drift.burstiness >= 1 && x.change >= 0,
              "a record of its audits is out of range");
}

void keys(Record& key, probe::Controller::Learned& x) {
  key("staleness", x.staleness)("streams", x.streams);
  key.require(x.staleness >= 0, "its staleness is negative");
}

void keys(Record& key, probe::WayCosts& x) {
  key("k", x.k)("logs", x.logs);
  key.require(std::ranges::all_of(x.logs, [](float log) { return std::isfinite(log); }),
              "a cost is not finite");
}

void keys(Record& key, probe::Ways::Choice& x) {
  key("label", x.label)("filter", x.filter)("size", x.size)("misses", x.misses)("way", x.way);
  key("work", x.work)("work_then", x.work_then)("other_then", x.other_then);
  key("queries", x.queries)("used", x.used)("changed", x.changed);
  auto& [near, far, listed] = x.finds;
  key("near", near)("far", far)("listed", listed);
  key.require(std::min({near, far, listed}) >= 0 && std::isfinite(near + far + listed),
              "a record of its audits is out of range");
  key.require(x.way <= probe::Way::links, "a search has no such way");
}

void keys(Record& key, probe::Ways::State& x) {
  key("calibration", x.model.calibration)("costs", x.model.costs);
  key("audits", x.learned)("choices", x.choices);
  key.require(!x.model.calibration.by_k.empty() && !x.model.costs.empty() && ascends(x.model.costs),
              "its calibration is out of order");
}

void keys(Record& key, ProbeOptions& x) {
  std::string geometry = x.geometry->name();
  key("geometry", geometry)("dimension", x.dimension)("fixed_dimension", x.fixed_dimension);
  key("stop_rule", x.stop_rule);
  if (key.is_read()) x.geometry = find_geometry(geometry);
  key.require(x.fixed_dimension >= 0 && std::isfinite(x.fixed_dimension),
              "its dimension is not a size");
}

void keys(Record& key, Neighbours& x) {
  key("depth", x.depth)("horizon", x.horizon)("keys", x.distances)("ids", x.ids);
}

void keys(Record& key, StandingQuery& x) {
  key("vector", x.vector)("source", x.source)("priority", x.priority)("weight", x.weight);
  key("met", x.met)("unmet", x.unmet);
}

// A standing query of the first release, which had met every vector.
struct UnweightedQuery {
  std::vector<uint8_t> vector;
  std::optional<idx_t> source;
  Neighbours met;
};

void keys(Record& key, UnweightedQuery& x) {
  keys(key("vector", x.vector)("source", x.source), x.met);
}

void keys(Record& key, StandingQueries::State& x) {
  key("centre", x.centre)("seen", x.seen);
  if (!key.lacks("arrivals")) {
    key("arrivals", x.arrivals)("queries", x.queries);
    return;
  }
  std::vector<UnweightedQuery> old;
  key("early", x.early)("early_ids", x.early_ids)("queries", old);
  std::erase_if(old, [](const UnweightedQuery& query) { return !query.source; });
  if (old.empty()) x.seen = 0;
  const auto seen = static_cast<float>(std::max(x.seen, old.size()));
  for (auto& [vector, source, met] : old) {
    x.queries.push_back({std::move(vector), *source,
                         seen / static_cast<float>(x.queries.size() + 1),
                         seen / static_cast<float>(old.size()), std::move(met)});
  }
}

void keys(Record& key, CoreState& x) {
  key("recall_target", x.recall_target)("confidence", x.confidence)("adaptive", x.adaptive);
  key("learning", x.learning)("spherical", x.spherical).optional("max_codes", x.max_codes);
  key("options", x.options)("gauges", x.measured)("calibration", x.calibration);
  key.optional("audits", x.learned)("standing", x.fidelity.standing)("centres",
                                                                     x.routing_centroids);
  key("has_originals", x.has_originals).optional("links", x.links).optional("ways", x.ways);
  Record ledger = key.inner("ledger");
  ledger("next_id", x.ids.next)("ids_are_positions", x.ids.are_positions);
  ledger("calibrated_size", x.staleness.calibrated_size)("changes", x.staleness.changes);
  ledger("calibrated_nlist", x.staleness.calibrated_nlist);
  ledger("reached_target", x.fidelity.reached_target);
  ledger("own_nprobe", x.nprobe.own)("own_nprobe_target", x.nprobe.own_target);
  ledger("asked_nlist", x.nprobe.asked_nlist)("scaled_nprobe", x.nprobe.scaled);
  ledger("nprobe_share", x.nprobe.share);
  key.require(x.ids.next >= 0, "the next id is negative");
}

void keys(Record& key, LatencyTable::Point& x) { key("size", x.size)("micros", x.micros); }
void keys(Record& key, LatencyTable& x) { key("scan", x.scan)("per_list", x.per_list); }

void keys(Record& key, MaintenanceOptions& x) {
  key("policy", x.policy)("on_writes", x.on_writes)("alpha", x.alpha)("latency", x.latency);
  check_options(x);
}

void keys(Record& key, SchedulerState& x) {
  key("options", x.options)("profiled", x.profiled)("hardware", x.hardware);
  key("profiled_size", x.profiled_size)("alpha", x.alpha)("alpha_readers", x.alpha_readers);
  key("usual_size", x.usual_size);
  if (key.is_read()) check_options({.alpha = x.alpha, .latency = x.profiled});
}

void keys(Record& key, GraphOptions& x) {
  key("neighbours", x.neighbours)("ef_search", x.ef_search)("ef_construction", x.ef_construction);
  key.require(x.neighbours > 1 && x.ef_search > 0 && x.ef_construction > 0,
              "its graph cannot be built");
}

void keys(Record& key, MaintainerState& x) {
  key("scheduler", x.scheduler)("automatic_nlist", x.automatic_nlist)("graph", x.graph);
  key("waiting_ids", x.waiting_ids)("waiting", x.waiting)("last_id", x.last_id);
}

}  // namespace faiss_aps::cbor

namespace faiss_aps {

/// Reads and writes the private parts of Originals.
struct OriginalsFormat {
  static void write(faiss::IOWriter& out, const Originals& kept) {
    write_section(out, std::array{static_cast<uint8_t>(kept.width_)});
    write_section(out, bytes_of(kept.centre_));
    write_section(out, bytes_of(kept.ids_));
    write_bytes(out, kept.records_.data(), kept.ids_.size() * kept.record_bytes());
  }

  static std::unique_ptr<Originals> read(faiss::IOReader& in, size_t d, bool mapped) {
    const std::vector<uint8_t> width = read_section(in);
    cbor::require(width.size() == 1, "its originals have no precision");
    auto made = width[0] == 0 ? std::make_unique<Originals>(d, nullptr)
                              : std::make_unique<Originals>(d, static_cast<Precision>(width[0]));
    made->centre_ = from_bytes<float>(read_section(in));
    made->ids_ = from_bytes<idx_t>(read_section(in));
    cbor::require(made->ids_.empty() || (made->centre_.size() == d && !made->from_host()),
                  "its originals have no centre");
    const size_t size = made->ids_.size() * made->record_bytes();
    if (auto* file = dynamic_cast<faiss::FileIOReader*>(&in);
        mapped && file != nullptr && size > 0) {
      const off_t start = ftello(file->f);
      uint8_t last = 0;  // Reading it shows that the file is long enough.
      fseeko(file->f, static_cast<off_t>(size) - 1, SEEK_CUR);
      read_bytes(in, &last, 1);
      made->records_ = Mapping::of_file(fileno(file->f), start, size);
    } else if (size > 0) {
      made->records_.resize(size);
      read_bytes(in, made->records_.data(), size);
    }
    made->slots_.reserve(made->ids_.size());
    made->index_ids();
    cbor::require(made->slots_.size() == made->ids_.size(), "its originals have an id twice");
    return made;
  }
};

std::vector<uint8_t> encode_state(const CoreState& state) { return cbor::encode(state); }
std::vector<uint8_t> encode_state(const MaintainerState& state) { return cbor::encode(state); }
CoreState decode_core(std::span<const uint8_t> bytes) { return cbor::decode<CoreState>(bytes); }
MaintainerState decode_maintainer(std::span<const uint8_t> bytes) {
  return cbor::decode<MaintainerState>(bytes);
}

void write_links(faiss::IOWriter& out, const SavedLinks& links) {
  write_section(out, bytes_of(links.slots));
  write_section(out, links.firm);
}

SavedLinks read_links(faiss::IOReader& in) {
  return {.slots = from_bytes<uint32_t>(read_section(in)), .firm = read_section(in)};
}

void write_sections(faiss::IOWriter& out, const SavedState& state, const Originals* originals) {
  write_section(out, std::array{static_cast<uint8_t>(state.is_subclass)});
  write_section(out, encode_state(state.core));
  write_section(out, state.maintainer ? encode_state(*state.maintainer) : std::vector<uint8_t>());
  if (originals != nullptr) OriginalsFormat::write(out, *originals);
  if (state.core.links > 0) write_links(out, state.links);
}

SavedState read_sections(faiss::IOReader& in, size_t d, bool mapped) {
  SavedState state{.is_subclass = read_section(in) == std::vector<uint8_t>{1},
                   .core = decode_core(read_section(in))};
  if (const std::vector<uint8_t> bytes = read_section(in); !bytes.empty())
    state.maintainer = decode_maintainer(bytes);
  if (state.core.has_originals) state.originals = OriginalsFormat::read(in, d, mapped);
  if (state.core.links > 0) state.links = read_links(in);
  return state;
}

}  // namespace faiss_aps
