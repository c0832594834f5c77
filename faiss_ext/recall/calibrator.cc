#include "faiss_ext/recall/calibrator.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "faiss_ext/recall/measure_codes.h"
#include "faiss_ext/sampling.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {

Calibrator::Calibrator(const ListStore& store, Prober& prober, const Fidelity& fidelity,
                       const probe::Caps& caps, std::span<const float> queries, bool light)
    : store_(store),
      prober_(prober),
      fidelity_(fidelity),
      d_(store.centroids().d()),
      model_(std::make_shared<RecallModel>(caps)),
      job_(run(light)) {
  for (const size_t row : draw_distinct(queries.size() / d_, probe::Calibration::kMaxQueries))
    vectors_.insert(vectors_.end(), &queries[row * d_], &queries[row * d_] + d_);
  if (queries.empty()) {
    draw_sample();
  } else {
    reach_ = probe::GroundTruthRule::kFar;
  }
  size_ = numbers_.size() + vectors_.size() / d_;
}

ModelPtr Calibrator::advance(double steps) {
  budget_.steps += steps;
  list_starts_ = store_.list_starts();
  locate_sources();
  return job_.run() ? model_ : nullptr;
}

Job Calibrator::run(bool light) {
  // `nprobe` is kept at a value that meets the target for any k up to this.
  constexpr size_t kFixedK = 100;
  const size_t fixed_queries = std::min<size_t>(size_, light ? 150 : 300);
  if (store_.shapes().vectors() < kMinToCalibrate) co_return;

  if (store_.originals() != nullptr) co_await fit_error_scale();
  const auto search = [&](size_t i, probe::Wanted depth, float reach) {
    const Query own = query(i);
    probe::GroundTruth truth =
        prober_.ground_truth(*model_, own.vector.data(), depth, reach, own.stored_at);
    if (i < fixed_queries) count_fixed_hits(own, truth.answers({kFixedK}));
    return truth;
  };
  Measurements& measured = model_->measured;
  measured.longest = store_.shapes().longest();
  probe::Calibration calibration;
  co_await probe::calibrate(calibration, store_.shapes().vectors(), size_, light, reach_,
                            model_->caps, search, budget_);
  // Codes rank far worse than sketches do, so the last few answers hide behind very many
  // candidates.
  constexpr float kRerankShare = 0.45F;
  if (store_.originals() != nullptr) calibration.estimate_share = kRerankShare;
  calibration.from_queries = numbers_.empty() && sources_.empty();
  model_->calibration = std::move(calibration);
  {
    const MutexLock lock(mutex_);
    double found = 0;
    for (const double hits : fixed_hits_)
      measured.fixed_recall.push_back(
          static_cast<float>((found += hits) / static_cast<double>(fixed_queries)));
  }
  if (fidelity_.standing() != nullptr) co_await measure_codes();
}

Job Calibrator::measure_codes() {
  // Each slice first reads all the queries, so it waits until it can score several.
  constexpr double kMinSteps = 12;
  probe::Controller controller(model_, {});
  CodeScores scores;
  while (const StandingQueries* queries = fidelity_.standing()) {
    if (budget_.steps >= kMinSteps)
      scores.add(*queries, {store_, prober_, controller}, Aims::all, budget_.steps);
    if (scores.done()) break;
    co_yield Job::Pause();
  }
  model_->measured.code_loss = scores.loss();
}

// Without their neighbours. Empty unless they can speak for the index.
std::optional<StandingQueries> Calibrator::standing() const {
  const StandingQueries* kept = fidelity_.standing();
  if (kept == nullptr) return std::nullopt;
  StandingQueries current = kept->flushed([](const StandingQuery& /*none*/) { return false; });
  if (!current.speak_for(store_.shapes().vectors())) return std::nullopt;
  return current;
}

// Vectors decoded from lossy codes are not like queries, so they are the last choice.
void Calibrator::draw_sample() {
  const auto kept = store_.originals() == nullptr ? standing() : std::nullopt;
  if (!kept) {
    numbers_ = draw_distinct(store_.shapes().vectors(), probe::Calibration::kMaxQueries);
    return;
  }
  const std::vector<StandingQuery>& queries = kept->state().queries;
  vectors_.resize(queries.size() * d_);
  // Shuffled, as some measures take only the first few.
  for (const size_t i : draw_distinct(queries.size(), queries.size())) {
    kept->get(queries[i], &vectors_[sources_.size() * d_]);
    sources_.push_back(queries[i].source);
  }
}

// Finding them may read every id, so it is done again only once one has moved.
void Calibrator::locate_sources() {
  const auto has_moved = [this](const auto& place) {
    const auto [list, offset] = place.second;
    return list >= store_.ivf().nlist || offset >= store_.lists().list_size(list) ||
           store_.id_at(place.second) != place.first;
  };
  if (!sources_.empty() && (places_.empty() || std::ranges::any_of(places_, has_moved)))
    places_ = locate(store_, sources_);
}

Calibrator::Query Calibrator::query(size_t i) const {
  Query made{std::vector<float>(d_)};
  if (numbers_.empty()) {
    std::copy_n(&vectors_[i * d_], d_, made.vector.begin());
    if (const auto place = sources_.empty() ? places_.end() : places_.find(sources_[i]);
        place != places_.end())
      made.stored_at = place->second;
    return made;
  }
  made.stored_at = ListStore::position_of(numbers_[i] % list_starts_.back(), list_starts_);
  store_.copy_vector(*made.stored_at, made.vector.data());
  // FAISS lets such a vector in, and no search finds it.
  if (!is_usable(made.vector.data(), d_)) std::ranges::fill(made.vector, 0);
  return made;
}

// Scales the errors so that nearly every true neighbour is inside what a ground-truth search
// re-ranks.
Job Calibrator::fit_error_scale() {
  constexpr size_t kPilots = 100;
  constexpr size_t kPilotK = 32;
  constexpr double kNearlyAll = 0.999;
  constexpr float kWanted = 0.85F * probe::kGroundTruthEpsilon;
  constexpr int kMaxRounds = 8;
  model_->measured.longest = store_.shapes().longest();
  for (int round = 0; round < kMaxRounds; ++round) {
    std::vector<float> required{0};
    const auto pilot = [&](size_t i) {
      const Query own = query(i);
      const probe::GroundTruth found = prober_.ground_truth(
          *model_, own.vector.data(), probe::ground_truth_depth({kPilotK}), reach_, own.stored_at);
      const float edge = found.truth.back().distance;
      const MutexLock lock(mutex_);
      for (const probe::ScoredCandidate& seen : found.scored) {
        if (seen.neighbour.distance < edge && seen.rough.error > 0)
          required.push_back(seen.rough.required_epsilon(edge));
      }
    };
    co_await budget_.for_each(std::min(kPilots, size_), pilot);
    const auto at = required.begin() +
                    static_cast<ptrdiff_t>(kNearlyAll * static_cast<double>(required.size()));
    std::ranges::nth_element(required, at);
    // Beyond that, the pilots may have missed the neighbours that need the most.
    const bool saw_all = *at <= kWanted;
    model_->measured.error_scale *= saw_all ? std::max(*at / kWanted, 0.1F) : 1.5F;
    if (saw_all) break;
  }
}

// The stock search visits lists in the quantizer's order, which is not always ours.
void Calibrator::count_fixed_hits(const Query& query, std::span<const probe::Neighbour> answers) {
  constexpr size_t kFirstDepth = 64;
  const faiss::IndexIVF& ivf = store_.ivf();
  const ThreadLimit alone(1);
  std::vector<faiss::idx_t> order;
  std::vector<size_t> ranks;
  for (size_t depth = kFirstDepth; order.size() < ivf.nlist && ranks.size() < answers.size();
       depth *= 4) {
    order.resize(std::min(depth, ivf.nlist));
    ivf.quantizer->assign(1, query.vector.data(), order.data(), std::ssize(order));
    ranks.clear();
    for (const probe::Neighbour& answer : answers) {
      if (const auto at = std::ranges::find(order, answer.position.list); at != order.end())
        ranks.push_back(at - order.begin());
    }
  }
  const MutexLock lock(mutex_);
  for (const size_t rank : ranks) {
    fixed_hits_.resize(std::max(fixed_hits_.size(), rank + 1));
    fixed_hits_[rank] += 1 / static_cast<double>(answers.size());
  }
}

}  // namespace faiss_aps
