#include "faiss_ext/recall/calibrator.h"

#include <algorithm>
#include <mutex>
#include <numeric>

#include "faiss_aps/cancel.h"
#include "faiss_ext/probe/parallel.h"
#include "faiss_ext/recall/ceiling.h"
#include "faiss_ext/reranking.h"
#include "faiss_ext/sampling.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

// `nprobe` is kept at a value that meets the target for any k up to this.
constexpr size_t kFixedK = 100;
constexpr size_t kFixedQueries = 300;

}  // namespace

Calibrator::Calibrator(const ListStore& store, SearcherPool& searchers, const Originals* originals,
                       const StandingQueries* standing)
    : store_(store),
      searchers_(searchers),
      originals_(originals),
      standing_(standing != nullptr && standing->speak_for(store.shapes().vectors()) ? standing
                                                                                     : nullptr),
      d_(store.centroids().d()) {}

std::unique_ptr<Steering> Calibrator::run(const Steering& before, std::span<const float> queries,
                                          bool light) const {
  auto steering = std::make_unique<Steering>(before.caps);
  const size_t vectors = store_.shapes().vectors();
  if (vectors < kLeastToCalibrate) return steering;
  // Vectors decoded from lossy codes are not like queries, so they come last.
  Sample sample = given(queries);
  if (queries.empty())
    sample = standing_ != nullptr && originals_ == nullptr ? standing(*steering) : stored();
  if (sample.size() == 0) return steering;

  Gauges& gauges = steering->gauges;
  gauges.longest = store_.shapes().longest();
  if (originals_ != nullptr) fit_error_scale(*steering, sample);
  std::vector<std::vector<uint32_t>> answer_lists(
      std::min(sample.size(), light ? kFixedQueries / 2 : kFixedQueries));
  probe::Calibration calibration =
      probe::calibrate(vectors, sample.size(), light, sample.reach, steering->caps,
                       [&](size_t i, probe::Wanted depth, float reach) {
                         probe::Survey surveyed = survey(*steering, sample, i, depth, reach);
                         if (i < answer_lists.size()) {
                           for (const auto& answer : surveyed.answers({kFixedK}))
                             answer_lists[i].push_back(surveyed.cells[answer.rank].list);
                         }
                         return surveyed;
                       });
  // Codes rank far worse than sketches do, so the last few answers hide behind very many
  // candidates.
  constexpr float kRerankShare = 0.45F;
  if (originals_ != nullptr) calibration.estimate_share = kRerankShare;
  steering->tuner.reset(std::move(calibration));
  gauges.fixed_recall = measure_fixed_recall(sample, answer_lists);
  if (standing_ != nullptr) {
    gauges.code_loss =
        measure_code_loss(*standing_, {store_, searchers_, originals_, *steering}, Aims::all);
  }
  return steering;
}

Calibrator::Sample Calibrator::given(std::span<const float> queries) const {
  Sample sample{.reach = probe::SurveyRule::kFar};
  for (const size_t row : draw_distinct(queries.size() / d_, probe::Calibration::kMostQueries)) {
    sample.queries.insert(sample.queries.end(), &queries[row * d_], &queries[row * d_] + d_);
    sample.stored_at.emplace_back();
  }
  return sample;
}

Calibrator::Sample Calibrator::stored() const {
  Sample sample;
  std::vector<float> buffer(d_);
  for (const Position position : store_.sample(probe::Calibration::kMostQueries)) {
    const ListView view = store_.open(position.list);
    const float* x = best_vector(store_, originals_, view, position.offset, buffer.data());
    if (!is_usable(x, d_)) continue;
    sample.queries.insert(sample.queries.end(), x, x + d_);
    sample.stored_at.emplace_back(position);
  }
  return sample;
}

Calibrator::Sample Calibrator::standing(Steering& steering) const {
  const std::vector<StandingQuery>& queries = standing_->state().queries;
  std::vector<faiss::idx_t> sources(queries.size());
  std::ranges::transform(queries, sources.begin(), &StandingQuery::source);
  const auto places = CodedIndex{store_, searchers_, originals_, steering}.locate(sources);
  Sample sample{std::vector<float>(queries.size() * d_)};
  // Shuffled, as some measures take only the first few.
  for (const size_t i : draw_distinct(queries.size(), queries.size())) {
    const auto place = places.find(sources[i]);
    if (place == places.end()) continue;
    standing_->get(queries[i], &sample.queries[sample.size() * d_]);
    sample.stored_at.emplace_back(place->second);
  }
  return sample;
}

probe::Survey Calibrator::survey(Steering& steering, const Sample& sample, size_t i,
                                 probe::Wanted depth, float reach) const {
  CancelScope::check();
  probe::Survey surveyed;
  searchers_.lend([&](Searcher& searcher) {
    surveyed = searcher.survey(steering, &sample.queries[i * d_], depth, reach,
                               {.left_out = sample.stored_at[i]});
  });
  return surveyed;
}

// Scales the errors so that nearly every true neighbour is inside what a survey confirms.
void Calibrator::fit_error_scale(Steering& steering, const Sample& sample) const {
  constexpr size_t kPilots = 100;
  constexpr size_t kPilotK = 32;
  constexpr double kNearlyAll = 0.999;
  constexpr float kWanted = 0.85F * probe::kSurveyEpsilon;
  constexpr int kMostRounds = 8;
  for (int round = 0; round < kMostRounds; ++round) {
    std::vector<float> needs{0};
    std::mutex mutex;
    parallel_for(std::min(kPilots, sample.size()), [&](size_t i) {
      const probe::Survey pilot =
          survey(steering, sample, i, probe::survey_depth({kPilotK}), sample.reach);
      const float edge = pilot.truth.back().key;
      const std::scoped_lock lock(mutex);
      for (const probe::Sighting& seen : pilot.sightings) {
        if (seen.neighbour.key < edge && seen.rough.error > 0)
          needs.push_back(seen.rough.needs(edge));
      }
    });
    const auto at =
        needs.begin() + static_cast<ptrdiff_t>(kNearlyAll * static_cast<double>(needs.size()));
    std::ranges::nth_element(needs, at);
    // Beyond that, the pilots may have missed the neighbours that need the most.
    const bool saw_all = *at <= kWanted;
    steering.gauges.error_scale *= saw_all ? std::max(*at / kWanted, 0.1F) : 1.5F;
    if (saw_all) return;
  }
}

// The stock search visits lists in the quantizer's order, which is not always ours.
std::vector<float> Calibrator::measure_fixed_recall(
    const Sample& sample, std::span<const std::vector<uint32_t>> answers) const {
  constexpr double kEnough = 0.999;
  constexpr size_t kFirstDepth = 64;
  const faiss::IndexIVF& ivf = store_.ivf();
  const size_t n = answers.size();
  std::vector<float> recall;
  for (size_t depth = kFirstDepth;
       recall.size() < ivf.nlist && (recall.empty() || recall.back() < kEnough); depth *= 4) {
    depth = std::min(depth, ivf.nlist);
    std::vector<faiss::idx_t> order(n * depth);
    ivf.quantizer->assign(static_cast<faiss::idx_t>(n), sample.queries.data(), order.data(),
                          static_cast<faiss::idx_t>(depth));
    std::vector<double> gain(depth);
    std::vector<double> share(ivf.nlist);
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

}  // namespace faiss_aps
