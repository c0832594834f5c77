// Notices, from their signatures alone, that the queries have changed.
#pragma once

#include <cstddef>

#include "faiss_ext/probe/yield.h"

namespace faiss_aps::probe {

/// A two-sided CUSUM test (Page, 1954) on each number of the signature.
struct Drift {
  /// This many signatures make a new reference usable, and four times as many complete it.
  static constexpr size_t kSettled = 128;

  Signature reference{};
  size_t seen = 0;      ///< signatures in the reference
  Signature squares{};  ///< of their deviations from it
  Signature above{};
  Signature below{};

  /// A test against a calibration's mean. That is known well enough to show smaller shifts.
  static Drift from(const Signature& reference);

  /// Returns true if the mean has moved. `spread` is the least scale of each number.
  bool add(const Signature& signature, const Signature& spread);

  /// Whether a reference that has just become usable is too close to `other` to tell them apart.
  bool resembles(const Signature& other, const Signature& spread) const;
};

}  // namespace faiss_aps::probe
