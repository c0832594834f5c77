#include "maintenance/profile.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <vector>

#include "faiss_ext/probe/results.h"
#include "faiss_ext/scan/selection.h"

namespace faiss_aps::maintenance {
namespace {

// Decisions depend only on ratios of times. Three things keep noise out of those: the clock stops
// while the thread is not running, each time is the least of several, and ratios are rounded to
// powers of two.
constexpr int kRepeats = 5;

double thread_micros() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return 1e6 * static_cast<double>(now.tv_sec) + 1e-3 * static_cast<double>(now.tv_nsec);
}

// `work` returns how many units it did.
template <class Work>
double micros_per_unit(Work work) {
  std::vector<double> times(kRepeats);
  for (double& time : times) {
    const double start = thread_micros();
    const auto units = static_cast<double>(work());
    time = (thread_micros() - start) / std::max(units, 1.0);
  }
  return std::ranges::min(times);
}

double rounded_to(double unit, double micros) {
  return unit * std::exp2(std::round(std::log2(micros / unit)));
}

}  // namespace

LatencyTable profile(const ListStore& store) {
  // The same in each repeat: as under a stream of queries, they are in cache if the index fits.
  // A small index has shown all its lists sooner.
  const size_t lists = std::clamp<size_t>(store.shapes().occupied(), 256, 1024);
  constexpr size_t kCentroids = 1024;
  constexpr size_t kShort = 16;
  constexpr size_t kLong = 1024;
  const size_t d = store.centroids().d();
  const std::vector<Position> sample = store.sample(kCentroids);
  std::vector<float> rows(kCentroids * d);
  for (size_t i = 0; i < kCentroids; ++i)
    store.copy_vector(sample[i % sample.size()], &rows[i * d]);

  const auto reader = store.codec().reader();
  reader->set_query(rows.data());
  scan::Shortlist none;
  const auto scan_lists = [&](size_t max_size) {
    size_t vectors = 0;
    for (size_t i = 0; i < lists; ++i) {
      ListView view = store.open(sample[i % sample.size()].list);
      vectors += view.size = store.is_current(view) ? std::min(view.size, max_size) : 0;
      reader->shortlist(view, 0, -probe::kInfinity, none);
    }
    return vectors;
  };
  const double per_vector = std::max(1e-6, micros_per_unit([&] { return scan_lists(kLong); }));
  const double per_visit = micros_per_unit([&] { return scan_lists(kShort) > 0 ? lists : 1; });

  const scan::Router router(rows.data(), kCentroids, d);
  scan::Router::Scratch scratch;
  scan::Selection selection;
  const double per_centroid = micros_per_unit([&] {
    constexpr size_t kQueries = 32;
    for (size_t i = 0; i < kQueries; ++i) {
      selection.reset(router.distances(&rows[i * d], scratch));
      selection.next(kQueries, probe::kInfinity);
    }
    return kQueries * kCentroids;
  });

  // A larger list has longer residuals and so worse estimates. The re-ranks and the selection which
  // that adds cost about as much as its scan.
  const double unit = 2 * per_vector;
  const double fixed = rounded_to(unit, std::max(per_visit, unit));
  return {{{0, fixed}, {kLong, fixed + kLong * unit}},
          rounded_to(unit, std::max(per_centroid, unit / 8))};
}

std::string hardware_name() {
  return absl::StrCat(scan::simd_target(), " L2 ", sysconf(_SC_LEVEL2_CACHE_SIZE), " L3 ",
                      sysconf(_SC_LEVEL3_CACHE_SIZE));
}

}  // namespace faiss_aps::maintenance
