// The one owner of FAISS's `nprobe`. A value that the user sets is a floor. Otherwise we keep the
// field at what meets the target, for the paths that go round our search.
#pragma once

#include <faiss/IndexIVF.h>

#include <span>

#include "faiss_aps/adaptive.h"

namespace faiss_aps {

class NprobePolicy {
 public:
  struct State {
    size_t own = 1;          ///< what we last wrote to `nprobe`
    float own_target = 0;    ///< the target that it was written for
    size_t asked_nlist = 0;  ///< if training began with fewer lists
    size_t scaled = 0;       ///< what reshaping last made of `nprobe`
    double share = 0;        ///< of the lists, which that stands for
  };

  NprobePolicy(faiss::IndexIVF& ivf, const Adaptive& settings) : ivf_(ivf), settings_(settings) {}

  State state;

  bool is_ours() const { return ivf_.nprobe == state.own || ivf_.nprobe == 1; }
  /// The least lists that a search reads, unless it names a floor of its own.
  size_t floor(bool names_target) const;

  /// The user's value. 1 leaves it to us.
  void set(size_t nprobe);
  /// `recall` is that of a stock search by nprobe - 1, when there were `nlist` lists.
  void publish(float aim, std::span<const float> recall, size_t nlist);
  /// Raises a value of ours.
  void raise(size_t nprobe);

  /// The value to save, if audits ask for this share of the lists. Notes it in `saved`.
  size_t for_file(float share, State& saved) const;

  /// Training is about to begin with this many lists.
  void begin_with(size_t nlist);
  /// Follows a change in the number of lists.
  void scale(size_t lists_before);

 private:
  faiss::IndexIVF& ivf_;
  const Adaptive& settings_;
};

}  // namespace faiss_aps
