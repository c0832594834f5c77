#include "api/wrappers.h"

#include <faiss/IndexFlat.h>
#include <faiss/IndexIDMap.h>
#include <faiss/IndexRefine.h>
#include <faiss/IndexRowwiseMinMax.h>
#include <faiss/IndexShardsIVF.h>
#include <faiss/VectorTransform.h>
#include <faiss/impl/ThreadedIndex.h>

#include <algorithm>

#include "faiss_aps/faiss_aps.h"
#include "faiss_ext/error.h"
#include "faiss_ext/index/searching.h"
#include "faiss_ext/validation.h"
#include "maintenance/maintainer.h"

namespace faiss_aps {
namespace {

void collect(Leaf at, std::vector<Leaf>& found) {
  if (at.index == nullptr) fail("the index, or one that it wraps, is null");
  if (const Link link = link_in(*at.index); link.slot != nullptr) {
    if (dynamic_cast<faiss::IndexIDMap*>(at.index) != nullptr) at.id_map = at.index;
    if (auto* transform = dynamic_cast<faiss::IndexPreTransform*>(at.index))
      at.transforms.push_back(transform);
    collect({*link.slot, link.owned ? link.slot : nullptr, at.id_map, at.transforms}, found);
  } else if (auto* several = dynamic_cast<faiss::ThreadedIndex<faiss::Index>*>(at.index)) {
    // Shards are given explicit ids, so an id map around them is not theirs.
    for (int i = 0; i < several->count(); ++i)
      collect({several->at(i), nullptr, nullptr, at.transforms}, found);
  } else {
    found.push_back(at);
  }
}

// The leaves, all of which must take a recall target.
std::vector<Leaf> adaptive_leaves(const faiss::Index* index) {
  std::vector<Leaf> found = leaves_of(index);
  if (found.empty() || !std::ranges::all_of(found, &Leaf::adaptive)) {
    fail(
        "this index, or a part of it, takes no recall target: build it with the factory token "
        "\"APS\", or pass it to faiss_aps::upgrade");
  }
  return found;
}

}  // namespace

Link link_in(const faiss::Index& index) {
  auto* at = const_cast<faiss::Index*>(&index);
  if (auto* ids = dynamic_cast<faiss::IndexIDMap*>(at)) return {&ids->index, ids->own_fields};
  if (auto* transform = dynamic_cast<faiss::IndexPreTransform*>(at))
    return {&transform->index, transform->own_fields};
  if (auto* refine = dynamic_cast<faiss::IndexRefine*>(at))
    return {&refine->base_index, refine->own_fields};
  if (auto* scaled = dynamic_cast<faiss::IndexRowwiseMinMaxBase*>(at))
    return {&scaled->index, scaled->own_fields};
  return {};
}

faiss::Index* inside(const faiss::Index& index) {
  if (const auto* maintained = dynamic_cast<const IndexMaintained*>(&index))
    return maintained->index;
  faiss::Index** slot = link_in(index).slot;
  return slot != nullptr ? *slot : nullptr;
}

Adaptive* adaptive_in(const faiss::Index& index) {
  const auto* maintained = find_layer<IndexMaintained>(index);
  return maintained != nullptr ? &maintained->settings() : find_layer<Adaptive>(index);
}

const float* Leaf::transform(idx_t n, const float* x, std::vector<float>& buffer) const {
  for (const faiss::IndexPreTransform* outer : transforms) {
    for (const faiss::VectorTransform* step : outer->chain) {
      std::vector<float> next(n * step->d_out);
      step->apply_noalloc(n, x, next.data());
      buffer = std::move(next);
      x = buffer.data();
    }
  }
  return x;
}

bool Leaf::loses_neighbours() const {
  const auto loses = [this](const faiss::VectorTransform* step) {
    const auto* linear = dynamic_cast<const faiss::LinearTransform*>(step);
    if (linear == nullptr || step->d_out < step->d_in) return step->d_out < step->d_in;
    // Until it is trained, only whitening is known to stretch.
    const auto* pca = dynamic_cast<const faiss::PCAMatrix*>(step);
    const bool stretches =
        step->is_trained ? !linear->is_orthonormal : pca != nullptr && pca->eigen_power != 0;
    return (stretches && step->d_out == step->d_in) ||
           (linear->have_bias && index->metric_type != faiss::METRIC_L2);
  };
  return std::ranges::any_of(transforms, [&](const faiss::IndexPreTransform* outer) {
    return std::ranges::any_of(outer->chain, loses);
  });
}

void check_refinement(const faiss::Index& index) {
  const auto* refine = find_layer<faiss::IndexRefine>(index);
  if (refine == nullptr || std::ranges::none_of(leaves_of(refine), &Leaf::loses_neighbours)) return;
  fail(
      "this index can meet no recall target: its refinement ranks by the original vectors, but a "
      "transform that drops dimensions or changes distances hides their neighbours from the IVF "
      "index. Leave the transform out or use a rotation, as in \"OPQ16,IVF4096,PQ16,APS,RFlat\", "
      "or keep a stock index and tune its nprobe and k_factor");
}

void Leaf::exclusively(absl::FunctionRef<void()> work) const {
  maintained() != nullptr ? maintained()->maintainer().exclusively(work) : work();
}

void Leaf::among_readers(absl::FunctionRef<void()> work) const {
  maintained() != nullptr ? maintained()->maintainer().read([&](Core&) { work(); }) : work();
}

void Leaf::under_writer_lock(absl::FunctionRef<void()> work) const {
  maintained() != nullptr ? maintained()->maintainer().under_writer_lock(work) : work();
}

std::vector<Leaf> replaceable_leaves(faiss::Index*& root) {
  std::vector<Leaf> found;
  collect({root, &root}, found);
  return found;
}

std::vector<Leaf> leaves_of(const faiss::Index* root) {
  std::vector<Leaf> found;
  collect({const_cast<faiss::Index*>(root), nullptr}, found);
  return found;
}

std::vector<Adaptive*> find_adaptive(faiss::Index* index) {
  std::vector<Adaptive*> found;
  for (const Leaf& leaf : leaves_of(index)) {
    if (leaf.adaptive() != nullptr) found.push_back(leaf.adaptive());
  }
  return found;
}

void set_recall_target(faiss::Index* index, float target) {
  const std::vector<Leaf> found = adaptive_leaves(index);
  check_goal({target});
  check_refinement(*index);
  for (const Leaf& leaf : found) {
    Core& core = leaf.adaptive()->core();
    leaf.under_writer_lock([&] {
      core.refresh();
      core.fidelity->check(kUsualK, {target}, true);
    });
  }
  for (const Leaf& leaf : found) {
    leaf.exclusively([&] {
      leaf.adaptive()->recall_target = target;
      leaf.adaptive()->core().review();
    });
  }
  // It searches its shards at one nprobe, and refuses to if theirs differ.
  if (dynamic_cast<faiss::IndexShardsIVF*>(index) == nullptr) return;
  size_t most = 1;
  for (const Leaf& leaf : found) most = std::max(most, leaf.adaptive()->ivf().nprobe);
  for (const Leaf& leaf : found) leaf.adaptive()->core().nprobe.raise(most);
}

float get_recall_target(const faiss::Index* index) {
  float least = 1;
  for (const Leaf& leaf : adaptive_leaves(index)) {
    Core& core = leaf.adaptive()->core();
    leaf.among_readers([&] {
      core.refresh();
      least = std::min(least, core.fidelity->target(kUsualK));
    });
  }
  return least;
}

MaintenanceReport maintain(faiss::Index* index, const MaintainOptions& options) {
  const std::vector<Leaf> found = leaves_of(index);
  if (found.empty() || !std::ranges::all_of(found, &Leaf::maintained)) {
    fail(
        "this index, or a part of it, is not maintained: build it with the factory prefix "
        "\"Maintain,\", or wrap its IVF index in an IndexMaintained");
  }
  MaintenanceReport all{.finished = true};
  MaintainOptions each = options;
  if (each.seconds) *each.seconds /= static_cast<double>(found.size());
  for (const Leaf& leaf : found) all += leaf.maintained()->maintain(each);
  return all;
}

void calibrate(faiss::Index* index, idx_t n, const float* queries) {
  for (const Leaf& leaf : adaptive_leaves(index)) {
    std::vector<float> buffer;
    // Of no queries, the leaf says what is wrong.
    const float* x = n > 0 && queries != nullptr ? leaf.transform(n, queries, buffer) : queries;
    leaf.exclusively([&] { leaf.adaptive()->calibrate(n, x); });
  }
}

Statistics statistics(const faiss::Index* index, std::optional<std::string_view> label) {
  const std::vector<Leaf> found = adaptive_leaves(index);
  if (found.size() > 1)
    fail("the index has %d parts: ask each of find_adaptive() for its statistics", found.size());
  Statistics out;
  if (const IndexMaintained* maintained = found[0].maintained()) {
    maintained->maintainer().read([&](Core& core) {
      out = searching::statistics(core, label);
      // While vectors wait for the codes to be trained, they are in another core.
      if (&core != &maintained->settings().core())
        out.recall_target = maintained->settings().core().fidelity->target(kUsualK);
    });
  } else {
    out = found[0].adaptive()->statistics(label);
  }
  if (const auto* refine = find_layer<faiss::IndexRefine>(*index);
      refine != nullptr && dynamic_cast<faiss::IndexFlat*>(refine->refine_index) == nullptr) {
    const Originals* originals = found[0].adaptive()->core().storage.originals.get();
    if (originals != nullptr && originals->from_host())
      out.reference = "the refinement's codes, not the original vectors";
  }
  if (found[0].loses_neighbours()) out.reference += " after a lossy transform";
  return out;
}

}  // namespace faiss_aps
