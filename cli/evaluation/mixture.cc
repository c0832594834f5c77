// Draws vectors from a seeded mixture of Gaussians.
#include "cli/evaluation/mixture.h"

#include <boost/random/discrete_distribution.hpp>
#include <boost/random/normal_distribution.hpp>
#include <cmath>
#include <random>

namespace faiss_aps::cli {
namespace {

constexpr size_t kSubspace = 16;
constexpr float kBlobSpread = 0.8F;  // of the spread of their centres
constexpr float kNoise = 0.1F;

// Boost's distributions give the same numbers on every platform; the standard's do not.
using Normal = boost::random::normal_distribution<float>;

}  // namespace

Mixture::Mixture(size_t d) : centres_(kBlobs, kSubspace), basis_(kSubspace, d), weights_(kBlobs) {
  std::mt19937_64 random;
  Normal normal;
  for (float& v : centres_.values) v = normal(random);
  for (float& v : basis_.values) v = normal(random) / std::sqrt(static_cast<float>(d));
  for (double& weight : weights_) weight = std::exp(normal(random) / 2);
}

Vectors Mixture::draw(size_t n, uint64_t seed, size_t first_blob, size_t end_blob) const {
  std::mt19937_64 random(seed);
  Normal normal;
  const boost::random::discrete_distribution<size_t> pick(weights_.data() + first_blob,
                                                          weights_.data() + end_blob);
  const size_t d = basis_.columns;
  const float noise = kNoise * std::sqrt(static_cast<float>(kSubspace) / static_cast<float>(d));
  Vectors drawn(n, d);
  for (size_t row = 0; row < n; ++row) {
    const float* centre = centres_[first_blob + pick(random)];
    float* x = drawn[row];
    for (size_t j = 0; j < d; ++j) x[j] = noise * normal(random);
    for (size_t axis = 0; axis < kSubspace; ++axis) {
      const float along = centre[axis] + kBlobSpread * normal(random);
      for (size_t j = 0; j < d; ++j) x[j] += along * basis_[axis][j];
    }
  }
  return drawn;
}

}  // namespace faiss_aps::cli
