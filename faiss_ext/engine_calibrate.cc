#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "faiss_ext/engine.h"
#include "faiss_ext/error.h"
#include "faiss_ext/probe/parallel.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

// An index with fewer vectors is searched exactly, which then takes no longer.
constexpr size_t kLeastVectors = 512;

// `nprobe` is kept at a value that meets the target for any k up to this.
constexpr size_t kFixedK = 100;
constexpr size_t kFixedQueries = 300;

// Up to `count` different numbers below n, in random order, the same on every platform.
std::vector<size_t> draw(size_t n, size_t count) {
  std::mt19937_64 random;
  absl::flat_hash_set<size_t> taken;
  std::vector<size_t> drawn;
  while (drawn.size() < std::min(n, count)) {
    const size_t next = random() % n;
    if (taken.insert(next).second) drawn.push_back(next);
  }
  return drawn;
}

}  // namespace

struct Engine::Sample {
  size_t size = 0;
  std::vector<float> queries;
  std::vector<Position> stored_at;  // empty for queries that are not stored vectors
};

bool Engine::calibration_is_due() const {
  if (!store_) return false;
  const bool wanted = store_->shapes().vectors() >= kLeastVectors;
  // The model follows the lists' shapes, so one calibration lasts through this much change.
  return 2 * ledger_.changes > ledger_.calibrated_size ||
         wanted == steering_.tuner.calibration().ladder.empty();
}

void Engine::calibrate_if_due() {
  if (calibration_is_due()) calibrate_on(sample_stored());
}

Engine::Sample Engine::sample_stored() const {
  const ListStore& lists = store();
  if (lists.shapes().vectors() < kLeastVectors) return {};
  std::vector<size_t> starts(ivf_.nlist + 1);
  for (size_t list = 0; list < ivf_.nlist; ++list)
    starts[list + 1] = starts[list] + ivf_.invlists->list_size(list);
  Sample sample;
  std::vector<float> buffer(ivf_.d);
  for (const size_t number : draw(starts.back(), probe::Calibration::kMostQueries)) {
    const size_t list = std::ranges::upper_bound(starts, number) - starts.begin() - 1;
    const Position position{static_cast<uint32_t>(list),
                            static_cast<uint32_t>(number - starts[list])};
    const ListView view = lists.open(list);
    const float* x = codec_->decode(view, position.offset, buffer.data());
    if (!is_usable(x, ivf_.d)) continue;
    sample.queries.insert(sample.queries.end(), x, x + ivf_.d);
    sample.stored_at.push_back(position);
  }
  sample.size = sample.stored_at.size();
  return sample;
}

void Engine::calibrate_on(const Sample& sample) {
  const size_t vectors = store().shapes().vectors();
  probe::Calibration calibration;
  std::vector<float> fixed_recall;
  if (sample.size > 0 && vectors >= kLeastVectors) {
    steering_.longest = store().shapes().longest();
    std::vector<std::vector<uint32_t>> answer_lists(std::min(sample.size, kFixedQueries));
    calibration =
        probe::calibrate(vectors, sample.size, steering_.caps, [&](size_t i, probe::Wanted depth) {
          probe::Survey survey;
          ListScanner::Options options;
          if (!sample.stored_at.empty()) options.left_out = sample.stored_at[i];
          with_searcher([&](Searcher& searcher) {
            survey = searcher.survey(&sample.queries[i * ivf_.d], depth, options);
          });
          if (i < answer_lists.size()) {
            for (const auto& answer : survey.answers({kFixedK}))
              answer_lists[i].push_back(survey.cells[answer.rank].list);
          }
          return survey;
        });
    fixed_recall = measure_fixed_recall(sample, answer_lists);
  }
  steering_.tuner.reset(std::move(calibration));
  ledger_.fixed_recall = std::move(fixed_recall);
  ledger_.calibrated_size = vectors;
  ledger_.changes = 0;
  publish_nprobe();
}

// The stock search visits lists in the quantizer's order, which is not always ours.
std::vector<float> Engine::measure_fixed_recall(
    const Sample& sample, std::span<const std::vector<uint32_t>> answers) const {
  constexpr double kEnough = 0.999;
  constexpr size_t kFirstDepth = 64;
  const size_t n = answers.size();
  std::vector<float> recall;
  for (size_t depth = kFirstDepth;
       recall.size() < ivf_.nlist && (recall.empty() || recall.back() < kEnough); depth *= 4) {
    depth = std::min(depth, ivf_.nlist);
    std::vector<idx_t> order(n * depth);
    ivf_.quantizer->assign(static_cast<idx_t>(n), sample.queries.data(), order.data(),
                           static_cast<idx_t>(depth));
    std::vector<double> gain(depth);
    std::vector<double> share(ivf_.nlist);
    for (size_t i = 0; i < n; ++i) {
      for (const uint32_t list : answers[i])
        share[list] += 1 / static_cast<double>(n * answers[i].size());
      for (size_t rank = 0; rank < depth; ++rank) {
        if (order[i * depth + rank] >= 0) gain[rank] += share[order[i * depth + rank]];
      }
      for (const uint32_t list : answers[i]) share[list] = 0;
    }
    std::partial_sum(gain.begin(), gain.end(), gain.begin());
    recall.assign(gain.begin(), gain.end());
  }
  return recall;
}

// Paths that go round our search read `nprobe`. Unless the user has set it, we keep it right.
void Engine::publish_nprobe() {
  if (!settings_.adaptive || ivf_.ntotal == 0 ||
      (ivf_.nprobe != ledger_.own_nprobe && ivf_.nprobe != 1))
    return;
  const std::vector<float>& recall = ledger_.fixed_recall;
  const float target = settings_.recall_target;
  const size_t enough = std::ranges::lower_bound(recall, target) - recall.begin();
  ivf_.nprobe = ledger_.own_nprobe =
      target == 1 || enough == recall.size() ? ivf_.nlist : enough + 1;
}

void Engine::check_target(float target) { check_goal({target}); }

void Engine::set_target(float target) {
  refresh();
  settings_.recall_target = target;
  publish_nprobe();
}

void Engine::set_options(const ProbeOptions& options) {
  if (!options.geometry)
    fail("the geometry is null: the built-in ones are cell, bisector, quake and spherical");
  constexpr float kMostDimension = 1e6;
  if (!(options.fixed_dimension >= 0 && options.fixed_dimension <= kMostDimension)) {
    fail("fixed dimension %g is outside the valid range 0 to %g", options.fixed_dimension,
         kMostDimension);
  }
  const probe::ThreadLimit limit(settings_.max_threads);
  refresh();
  probe::Caps other(options, ivf_.d);
  std::swap(steering_.caps, other);
  try {
    if (store_) calibrate_on(sample_stored());
  } catch (...) {
    std::swap(steering_.caps, other);
    throw;
  }
}

void Engine::calibrate(idx_t n, const float* queries) {
  constexpr idx_t kLeastQueries = 50;
  check_vectors(n, queries, ivf_.d, "calibrate on");
  if (n < kLeastQueries)
    fail("calibrating needs at least %d queries, and got %d; 1000 are better", kLeastQueries, n);
  const probe::ThreadLimit limit(settings_.max_threads);
  refresh();
  Sample sample;
  for (const size_t row : draw(n, probe::Calibration::kMostQueries)) {
    sample.queries.insert(sample.queries.end(), queries + row * ivf_.d,
                          queries + (row + 1) * ivf_.d);
    ++sample.size;
  }
  calibrate_on(sample);
}

void Engine::resync() {
  rebuild();
  stamp_ = 0;
  ledger_.changes += ledger_.calibrated_size;
  refresh();
}

}  // namespace faiss_aps
