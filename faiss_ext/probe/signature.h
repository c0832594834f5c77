// A few numbers that every query gives for free, and that tell one sort of query from another.
#pragma once

#include <array>
#include <cstddef>
#include <numeric>

#include "faiss_ext/probe/probe_loop.h"

namespace faiss_aps::probe {

/// Five numbers describe the 32 nearest lists: their distances, radii and sizes. Two more are the
/// distances to the 6th and the 1st vector found. None depends on a model.
using Signature = std::array<float, 7>;

inline constexpr size_t kSignatureLists = 32;

/// So many of the first are the same under any filter.
inline constexpr size_t kRoutingNumbers = 5;

/// For a search that is at its first decision.
Signature signature_of(Scanner& scanner, const Results& results);

inline float dot(const Signature& a, const Signature& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0F);
}

/// The mean and covariance of many signatures.
struct Moments {
  size_t count = 0;
  Signature mean{};
  std::array<Signature, Signature().size()> scatter{};  ///< summed products of deviations

  void add(const Signature& signature);

  /// Between the projections on `a` and on `b`.
  float covariance(const Signature& a, const Signature& b) const;
};

/// Maps signatures to coordinates in which those of `moments` have mean 0 and covariance 1.
struct Whitening {
  /// Only the first `numbers` are used.
  explicit Whitening(const Moments& moments = {}, size_t numbers = Signature().size());

  Signature operator()(Signature signature) const;

  /// The weights on a signature that give its projection on a whitened `direction`.
  Signature weights(const Signature& direction) const;

  Signature mean;
  std::array<Signature, Signature().size()> axes{};
};

}  // namespace faiss_aps::probe
