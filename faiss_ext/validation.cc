#include "faiss_ext/validation.h"

#include <algorithm>
#include <cmath>

#include "faiss_ext/error.h"
#include "faiss_ext/scan/distance.h"
#include "faiss_ext/scan/sketch.h"

namespace faiss_aps {
namespace {

// Its square leaves a factor of 300 below the largest float for sums of such squares.
constexpr float kMaxLength = 1e18F;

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
        "%g. "
        "Nothing was changed",
        action, row, *worst, worst - x, kMaxLength);
  }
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

void check_space(const faiss::Index& index) {
  if (index.metric_type != faiss::METRIC_L2 && index.metric_type != faiss::METRIC_INNER_PRODUCT) {
    fail("metric %d cannot take a recall target: use METRIC_L2 or METRIC_INNER_PRODUCT",
         static_cast<int>(index.metric_type));
  }
  if (index.d < 1 || static_cast<size_t>(index.d) > scan::kMaxSketchWidth) {
    fail("dimension %d is outside the valid range 1 to %d", index.d, scan::kMaxSketchWidth);
  }
}

}  // namespace faiss_aps
