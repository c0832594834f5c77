#include "python/src/reports.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <array>
#include <cmath>

namespace faiss_aps::python {
namespace {

namespace nb = nanobind;

// The fields go in the order of the dataclass.
template <class... Fields>
nb::object make(const char* type, const Fields&... fields) {
  return nb::module_::import_("faiss_aps._reports").attr(type)(fields...);
}

nb::object known(float recall) { return std::isnan(recall) ? nb::none() : nb::cast(recall); }

nb::object to_python(const MaintenanceAction& a) {
  constexpr std::array kKinds{"split", "merge", "refine", "compact"};
  return make("MaintenanceAction", kKinds.at(static_cast<size_t>(a.kind)), a.list, a.size, a.ways,
              a.access, a.alpha, a.delta, a.committed, a.reason);
}

nb::object to_python(const std::optional<Ceiling>& c) {
  if (!c) return nb::none();
  return make("Ceiling", c->k, c->recall, c->error, c->below_target, c->lost_to_codes,
              c->lost_to_lists);
}

}  // namespace

nb::object to_python(const QueryStats& stats) {
  constexpr std::array kStatuses{"ok", "capped", "invalid_query"};
  return make("QueryStats", kStatuses.at(static_cast<size_t>(stats.status)), stats.lists,
              stats.vectors_read, stats.reranked, stats.estimated_recall, stats.d_eff,
              stats.audited_recall, stats.followed);
}

nb::object to_python(const Statistics& stats) {
  const AuditedRecall& a = stats.audited;
  const ListHealth& h = stats.list_health;
  const MemoryUse& b = stats.bytes;
  return make(
      "Statistics", stats.recall_target, stats.reference, stats.confirmed, stats.state,
      stats.queries, stats.audits, stats.capped, stats.invalid, known(stats.requested_recall),
      known(stats.estimated_recall),
      make("AuditedRecall", a.queries, known(a.mean), a.low, a.high, known(a.p10), known(a.p50)),
      stats.d_eff, stats.lists_per_query, stats.vectors_per_query, stats.reranked_per_query,
      stats.audit_work_share, to_python(stats.ceiling),
      make("ListHealth", h.lists, h.empty, h.mean, h.p50, h.p99, h.max),
      make("MemoryUse", b.lists, b.quantizers, b.direct_map, b.sketch, b.routing, b.calibration,
           b.originals, b.links, b.total()),
      stats.simd, stats.walked_share, stats.unlinked);
}

nb::object to_python(const MaintenanceReport& report) {
  nb::list actions;
  for (const MaintenanceAction& action : report.actions) actions.append(to_python(action));
  return make("MaintenanceReport", report.splits, report.merges, report.refinements,
              report.compactions, report.discarded, report.vectors_moved, report.lists_before,
              report.lists_after, report.queries_seen, report.predicted_gain, report.seconds,
              report.finished, actions, report.summary);
}

}  // namespace faiss_aps::python
