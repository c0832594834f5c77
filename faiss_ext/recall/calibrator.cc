#include "faiss_ext/recall/calibrator.h"

#include <algorithm>
#include <mutex>
#include <numeric>

#include "faiss_ext/recall/measure_codes.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/sampling.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

// `nprobe` is kept at a value that meets the target for any k up to this.
constexpr size_t kFixedK = 100;
constexpr size_t kFixedQueries = 300;

}  // namespace

Calibrator::Calibrator(const ListStore& store, Prober& prober, const StandingQueries* standing)
    : store_(store),
      prober_(prober),
      standing_(standing != nullptr && standing->speak_for(store.shapes().vectors()) ? standing
                                                                                     : nullptr),
      d_(store.centroids().d()) {}

ModelPtr Calibrator::run(const probe::Caps& caps, std::span<const float> queries,
                         bool light) const {
  auto model = std::make_shared<RecallModel>(caps);
  const size_t vectors = store_.shapes().vectors();
  if (vectors < kMinToCalibrate) return model;
  // Vectors decoded from lossy codes are not like queries, so they come last.
  Sample sample = given(queries);
  if (queries.empty())
    sample = standing_ != nullptr && store_.originals() == nullptr ? standing() : stored();
  if (sample.size() == 0) return model;

  Measurements& measured = model->measured;
  measured.longest = store_.shapes().longest();
  if (store_.originals() != nullptr) fit_error_scale(*model, sample);
  std::vector<std::vector<uint32_t>> answer_lists(
      std::min(sample.size(), light ? kFixedQueries / 2 : kFixedQueries));
  probe::Calibration calibration = probe::calibrate(
      vectors, sample.size(), light, sample.reach, model->caps,
      [&](size_t i, probe::Wanted depth, float reach) {
        probe::GroundTruth searched = ground_truth(*model, sample, i, depth, reach);
        if (i < answer_lists.size()) {
          for (const auto& answer : searched.answers({kFixedK}))
            answer_lists[i].push_back(answer.position.list);
        }
        return searched;
      });
  // Codes rank far worse than sketches do, so the last few answers hide behind very many
  // candidates.
  constexpr float kRerankShare = 0.45F;
  if (store_.originals() != nullptr) calibration.estimate_share = kRerankShare;
  calibration.from_queries = !queries.empty();
  model->calibration = std::move(calibration);
  measured.fixed_recall = measure_fixed_recall(sample, answer_lists);
  if (standing_ != nullptr) {
    probe::Controller controller(model, {});
    measured.code_loss = measure_code_loss(*standing_, {store_, prober_, controller}, Aims::all);
  }
  return model;
}

Calibrator::Sample Calibrator::given(std::span<const float> queries) const {
  Sample sample{.reach = probe::GroundTruthRule::kFar};
  for (const size_t row : draw_distinct(queries.size() / d_, probe::Calibration::kMaxQueries)) {
    sample.queries.insert(sample.queries.end(), &queries[row * d_], &queries[row * d_] + d_);
    sample.stored_at.emplace_back();
  }
  return sample;
}

Calibrator::Sample Calibrator::stored() const {
  Sample sample;
  std::vector<float> buffer(d_);
  for (const Position position : store_.sample(probe::Calibration::kMaxQueries)) {
    const ListView view = store_.open(position.list);
    const float* x = store_.vector(view, position.offset, buffer.data());
    if (!is_usable(x, d_)) continue;
    sample.queries.insert(sample.queries.end(), x, x + d_);
    sample.stored_at.emplace_back(position);
  }
  return sample;
}

Calibrator::Sample Calibrator::standing() const {
  const std::vector<StandingQuery>& queries = standing_->state().queries;
  std::vector<faiss::idx_t> sources(queries.size());
  std::ranges::transform(queries, sources.begin(), &StandingQuery::source);
  const auto places = locate(store_, sources);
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

probe::GroundTruth Calibrator::ground_truth(const RecallModel& model, const Sample& sample,
                                            size_t i, probe::Wanted depth, float reach) const {
  return prober_.ground_truth(model, &sample.queries[i * d_], depth, reach, sample.stored_at[i]);
}

// Scales the errors so that nearly every true neighbour is inside what a ground-truth search
// re-ranks.
void Calibrator::fit_error_scale(RecallModel& model, const Sample& sample) const {
  constexpr size_t kPilots = 100;
  constexpr size_t kPilotK = 32;
  constexpr double kNearlyAll = 0.999;
  constexpr float kWanted = 0.85F * probe::kGroundTruthEpsilon;
  constexpr int kMaxRounds = 8;
  for (int round = 0; round < kMaxRounds; ++round) {
    std::vector<float> required{0};
    std::mutex mutex;
    parallel_for(std::min(kPilots, sample.size()), [&](size_t i) {
      const probe::GroundTruth pilot =
          ground_truth(model, sample, i, probe::ground_truth_depth({kPilotK}), sample.reach);
      const float edge = pilot.truth.back().distance;
      const std::scoped_lock lock(mutex);
      for (const probe::ScoredCandidate& seen : pilot.scored) {
        if (seen.neighbour.distance < edge && seen.rough.error > 0)
          required.push_back(seen.rough.required_epsilon(edge));
      }
    });
    const auto at = required.begin() +
                    static_cast<ptrdiff_t>(kNearlyAll * static_cast<double>(required.size()));
    std::ranges::nth_element(required, at);
    // Beyond that, the pilots may have missed the neighbours that need the most.
    const bool saw_all = *at <= kWanted;
    model.measured.error_scale *= saw_all ? std::max(*at / kWanted, 0.1F) : 1.5F;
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
