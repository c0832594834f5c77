#include "faiss_ext/validation.h"

#include <faiss/IndexScalarQuantizer.h>
#include <faiss/utils/utils.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

#include "faiss_ext/error.h"
#include "faiss_ext/format_text.h"
#include "faiss_ext/half_float.h"
#include "faiss_ext/runtime/fork.h"
#include "faiss_ext/scan/distance.h"
#include "faiss_ext/scan/sketch.h"

namespace faiss_aps {
namespace {

// Its square leaves a factor of 300 below the largest float for sums of such squares.
constexpr float kMaxLength = 1e18F;

// FAISS's largest usual quantizer, IMI2x12. An empty list costs us about 200 bytes and its
// centroid.
constexpr size_t kMaxLists = size_t{1} << 24;

}  // namespace

bool is_usable(const float* x, size_t d) { return scan::dot(x, x, d) <= kMaxLength * kMaxLength; }

void check_vectors(faiss::idx_t n, const float* x, size_t d, const char* action) {
  if (n < 0) fail("cannot %s %d vectors: the count must not be negative", action, n);
  if (n > 0 && x == nullptr) fail("cannot %s %d vectors from a null pointer", action, n);
  for (faiss::idx_t row = 0; row < n; ++row, x += d) {
    if (is_usable(x, d)) continue;
    const float* worst = std::find_if(x, x + d, [](float v) { return std::isnan(v); });
    if (worst == x + d)
      worst = std::ranges::max_element(x, x + d, {}, [](float v) { return std::abs(v); });
    fail(
        "cannot %s row %d: it holds %g in column %d, and a vector must be finite and shorter than "
        "%g. Nothing was changed",
        action, row, *worst, worst - x, kMaxLength);
  }
}

void normalise(size_t n, float* x, size_t d) {
  for (const float* end = x + n * d; x < end; x += d) {
    // In doubles, where the square of any float fits.
    const double length2 =
        std::transform_reduce(x, x + d, 0.0, std::plus(), [](double v) { return v * v; });
    const double scale = length2 > 0 ? 1 / std::sqrt(length2) : 1;
    std::transform(x, x + d, x, [scale](float v) { return static_cast<float>(v * scale); });
  }
}

void check_before_training(const faiss::IndexIVF& ivf, faiss::idx_t n, const float* x) {
  const auto* scalar = dynamic_cast<const faiss::IndexIVFScalarQuantizer*>(&ivf);
  if (scalar == nullptr || scalar->sq.qtype != faiss::ScalarQuantizer::QT_fp16) return;
  const float most = ivf.by_residual ? kMaxResidualHalf : kMaxHalf;
  const float* end = x + n * ivf.d;
  if (const float* at = std::find_if(x, end, [&](float v) { return std::abs(v) > most; });
      at != end) {
    fail(
        "cannot add row %d: it holds %g, and until they are trained, half floats take only %g. "
        "Scale the vectors down, or use SQbf16. Nothing was changed",
        (at - x) / ivf.d, *at, most);
  }
}

faiss::idx_t shifted_id(faiss::idx_t id, faiss::idx_t shift) {
  faiss::idx_t sum = 0;
  if (__builtin_add_overflow(id, shift, &sum) || (sum == -1 && shift != 0))
    fail("cannot merge: id %d plus %d is no valid id. Nothing was changed", id, shift);
  return sum;
}

void check_options(const ProbeOptions& options) {
  if (!options.geometry)
    fail("the geometry is null: the built-in ones are cell, bisector, quake and spherical");
  constexpr float kMaxDimension = 1e6;
  if (!(options.fixed_dimension >= 0 && options.fixed_dimension <= kMaxDimension)) {
    fail("fixed dimension %g is outside the valid range 0 to %g", options.fixed_dimension,
         kMaxDimension);
  }
}

void check_options(const MaintenanceOptions& options) {
  if (options.alpha && !(*options.alpha > 0 && *options.alpha <= 1))
    fail("alpha %g is outside the valid range (0, 1]", *options.alpha);
  if (!options.latency) return;
  const LatencyTable& latency = *options.latency;
  bool valid = latency.scan.size() >= 2 && latency.per_list > 0 && std::isfinite(latency.per_list);
  LatencyTable::Point below{-1, 0};
  for (const LatencyTable::Point& point : latency.scan) {
    valid = valid && point.size > below.size && point.micros > below.micros &&
            std::isfinite(point.size + point.micros);
    below = point;
  }
  if (!valid)
    fail(
        "a latency table needs two or more points that rise in size and in time, and a routing "
        "cost above 0");
}

void check_goal(probe::Goal goal) {
  if (!(goal.target > 0 && goal.target <= 1)) {
    fail("recall target %g is outside the valid range (0, 1]: write 95%% as 0.95", goal.target);
  }
  if (!(goal.confidence >= 0 && goal.confidence < 1)) {
    fail(
        "confidence %g is outside the valid range [0, 1): 0 turns it off, and a recall target of 1 "
        "makes every query exact",
        goal.confidence);
  }
}

void check_space(int64_t d, faiss::MetricType metric) {
  if (metric != faiss::METRIC_L2 && metric != faiss::METRIC_INNER_PRODUCT) {
    fail("metric %d cannot take a recall target: use METRIC_L2 or METRIC_INNER_PRODUCT",
         static_cast<int>(metric));
  }
  if (d < 1 || static_cast<size_t>(d) > scan::kMaxSketchWidth)
    fail("dimension %d is outside the valid range 1 to %d", d, scan::kMaxSketchWidth);
}

void check_list_count(size_t nlist) {
  if (nlist < 1 || nlist > kMaxLists) {
    fail("nlist %d is outside the valid range 1 to %d: a few times the root of the count is usual",
         nlist, kMaxLists);
  }
}

void check_links(size_t count, bool lossy) {
  constexpr size_t kMin = 8;
  constexpr size_t kMax = 128;
  if (count == 0) return;
  if (count < kMin || count > kMax)
    fail("a vector cannot have %d links: give it %d to %d", count, kMin, kMax);
  if (lossy) {
    fail(
        "links need whole float vectors in the lists, as in \"IVF4096,APS,Links\". This index has "
        "compressed codes");
  }
}

void check_code_bits(size_t bits) {
  constexpr size_t kMaxBits = 16;  // Each query fills a table with a row for each codeword.
  if (bits < 1 || bits > kMaxBits) {
    fail("codes of %d bits a part are outside the valid range 1 to %d: use more parts of 8 bits",
         bits, kMaxBits);
  }
}

void check_faiss_version() {
  watch_forks();
  const std::string built_for =
      format_text("%d.%d.%d", FAISS_VERSION_MAJOR, FAISS_VERSION_MINOR, FAISS_VERSION_PATCH);
  if (const std::string loaded = faiss::get_version(); loaded != built_for) {
    fail(
        "this faiss-aps was built for FAISS %s, and the program has loaded FAISS %s. FAISS has no "
        "stable ABI: load that version, or build faiss-aps again",
        built_for, loaded);
  }
}

}  // namespace faiss_aps
