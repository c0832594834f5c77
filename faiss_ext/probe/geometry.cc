#include "faiss_aps/geometry.h"

#include <algorithm>
#include <boost/math/special_functions/beta.hpp>
#include <cmath>
#include <limits>

namespace faiss_aps {
namespace {

// Keeps divisions finite when a length is zero.
constexpr float kTiny = std::numeric_limits<float>::min();

// Half of I(x; a, 1/2), mirrored for a plane on the near side of the centre.
double cap(double t, double x, double a) {
  // By default Boost works in long double, which takes milliseconds for each index's table.
  using InDouble = boost::math::policies::policy<boost::math::policies::promote_double<false>>;
  const double beyond = std::abs(t) >= 1 ? 0 : boost::math::ibeta(a, 0.5, x, InDouble()) / 2;
  return t < 0 ? 1 - beyond : beyond;
}

// The share of a sphere's surface, in a space of `dimension`, beyond offset t.
double shell_share(double t, double dimension) {
  return cap(t, 1 - t * t, std::max(dimension - 1, 0.5) / 2);
}

class CellCap : public CapGeometry {
 public:
  std::string name() const override { return "cell"; }

  // For L2, t = (D + R - rho^2) / (2 sqrt(D R)), by the law of cosines.
  void offsets(const Ball& ball, std::span<const Cell> cells, std::span<float> out) const override {
    for (size_t j = 0; j < cells.size(); ++j) {
      out[j] = (cells[j].key_mean - ball.key) / (cells[j].key_spread + kTiny);
    }
  }

  double share(double t, double dimension) const override { return shell_share(t, dimension); }
};

class BisectorCap : public CapGeometry {
 public:
  std::string name() const override { return "bisector"; }
  bool needs_gaps() const override { return true; }

  // The bisector is (D_j - D_0) / (2 |c_j - c_0|) from the query.
  void offsets(const Ball& ball, std::span<const Cell> cells, std::span<float> out) const override {
    const float radius = std::sqrt(ball.radius2);
    for (size_t j = 0; j < cells.size(); ++j) {
      out[j] = (cells[j].distance2 - cells[0].distance2) /
               (2 * std::sqrt(cells[j].gap2) * radius + kTiny);
    }
  }
};

class QuakeCap : public BisectorCap {
 public:
  std::string name() const override { return "quake"; }

  double share(double t, double dimension) const override {
    return cap(t, std::sqrt(std::max(0.0, 1 - t * t)), (dimension + 1) / 2);
  }
};

class SphericalCap : public CapGeometry {
 public:
  std::string name() const override { return "spherical"; }

  // With the query at angle a from the centroid, the list at angle b from it, and a ball of angle
  // c: t = (cos c - cos a cos b) / (sin a sin b), by the spherical law of cosines.
  void offsets(const Ball& ball, std::span<const Cell> cells, std::span<float> out) const override {
    const float cos_c = 1 - ball.radius2 / 2;
    for (size_t j = 0; j < cells.size(); ++j) {
      const float norm = cells[j].centroid_norm;
      const auto cosine = [norm](float chord2) {
        return std::clamp((1 + norm * norm - chord2) / (2 * norm + kTiny), -1.0F, 1.0F);
      };
      const float cos_a = cosine(cells[j].distance2);
      const float cos_b = cosine(cells[j].radius2);
      out[j] =
          (cos_c - cos_a * cos_b) / (std::sqrt((1 - cos_a * cos_a) * (1 - cos_b * cos_b)) + kTiny);
    }
  }

  // The vectors at one angle from the centroid form a sphere in one dimension less.
  double share(double t, double dimension) const override { return shell_share(t, dimension - 1); }
};

}  // namespace

double CapGeometry::share(double t, double dimension) const {
  return cap(t, 1 - t * t, (dimension + 1) / 2);
}

std::shared_ptr<const CapGeometry> find_geometry(const std::string& name) {
  if (name == "cell") return std::make_shared<CellCap>();
  if (name == "bisector") return std::make_shared<BisectorCap>();
  if (name == "quake") return std::make_shared<QuakeCap>();
  if (name == "spherical") return std::make_shared<SphericalCap>();
  return nullptr;
}

}  // namespace faiss_aps
