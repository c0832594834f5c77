#include "faiss_ext/io/saved_state.h"

#include "faiss_ext/validation.h"

namespace faiss_aps {

CoreState capture(Core& core) {
  core.refresh();
  const RecallModel& model = core.recall.model();
  const probe::Ways* ways = core.recall.ways();
  return {.recall_target = core.settings.recall_target,
          .confidence = core.settings.confidence,
          .adaptive = core.settings.adaptive,
          .learning = core.settings.learning,
          .spherical = core.ivf.cp.spherical,
          .max_codes = core.ivf.max_codes,
          .ids = core.ids,
          .nprobe = core.nprobe.state,
          .staleness = core.recall.staleness,
          .options = model.caps.options(),
          .measured = model.measured,
          .calibration = model.calibration,
          .learned = core.recall.controller().learned(),
          .fidelity = core.fidelity->state(),
          .routing_centroids = core.storage.routing_centroids,
          .has_originals = core.storage.originals != nullptr,
          .links = core.settings.links(),
          .ways = ways != nullptr ? std::optional(ways->state()) : std::nullopt};
}

void restore(Core& core, SavedState& saved) {
  CoreState& state = saved.core;
  check_links(state.links, core.storage.codec->lossy());
  core.settings.recall_target = state.recall_target;
  core.settings.confidence = state.confidence;
  core.settings.adaptive = state.adaptive;
  core.settings.learning = state.learning;
  core.ivf.cp.spherical = state.spherical;
  core.ivf.max_codes = state.max_codes;
  core.storage.set_links(state.links);
  core.storage.set_originals(std::move(saved.originals));
  core.storage.routing_centroids = std::move(state.routing_centroids);
  core.catch_up();
  if (state.links > 0 && core.storage.is_open()) {
    if (!saved.link_order) {
      const std::vector<Position> all = core.storage.store().positions();
      saved.link_order.emplace(all.begin(), all.end());
    }
    core.storage.links->restore(saved.links, *saved.link_order);
  }
  core.ids = state.ids;
  core.nprobe.state = state.nprobe;
  core.recall.staleness = state.staleness;
  if (!state.options.geometry) {
    // The calibration belongs to a user's geometry, which a file cannot hold.
    state.options.geometry = ProbeOptions().geometry;
    state.calibration = {};
    state.learned = {};
  }
  core.recall.restore(
      std::make_shared<RecallModel>(probe::Caps(state.options, core.ivf.d),
                                    std::move(state.measured), std::move(state.calibration)),
      state.learned);
  if (state.links > 0) core.recall.restore(std::move(state.ways));
  core.fidelity->restore(std::move(state.fidelity));
  if (core.observer == nullptr && core.recalibration.is_urgent())
    core.install(core.recalibration.advance(0));
  core.storage.detector.accept();
}

}  // namespace faiss_aps
