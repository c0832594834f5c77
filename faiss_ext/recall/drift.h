// Notices, from their signatures alone, that the queries have changed.
#pragma once

#include "faiss_ext/probe/signature.h"

namespace faiss_aps::probe {

/// Compares moving averages of the signature, at three speeds, with the queries since the last
/// change: a MEWMA chart (Lowry et al., 1992).
class Drift {
 public:
  /// This many queries complete the reference. It is then known better than the slowest average.
  static constexpr size_t kReference = 4096;

  Moments reference;

  /// How many times farther the averages wander than those of independent queries would. Traffic
  /// that keeps changing is taken as one mixture, and this is infinite until it has been measured.
  float burstiness = 1;

  bool is_settled() const { return burstiness < kInfinity; }

  /// Returns true if the queries have changed. The reference then starts afresh.
  bool add(const Signature& signature);

 private:
  float excess(const Signature& signature);

  Whitening whitening_;
  std::array<Signature, 3> averages_{};
  size_t added_ = 0;
  float peak_ = 0;          // of the excess, lately
  bool was_brief_ = false;  // whether the traffic before the last change was
};

}  // namespace faiss_aps::probe
