// Measures and disturbs operator new, on the calling thread.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace faiss_aps::test {

struct HeapUse {
  size_t allocated = 0;  ///< bytes asked for, freed or not
  size_t peak = 0;       ///< the most that was held at once, beyond what was held before
};

/// An allocation that would take the peak past `cap` fails.
HeapUse measure_heap(absl::FunctionRef<void()> work, size_t cap = SIZE_MAX);

/// Fails each place that allocates once, a place being the innermost few calls of a stack. That
/// covers every path in far fewer runs than failing each allocation would.
class AllocationFaults {
 public:
  AllocationFaults();

  /// Runs `work`, and fails its first allocation at a place that has not failed yet. Returns
  /// whether there was one. `work` must catch the exception itself.
  bool run(absl::FunctionRef<void()> work);

 private:
  std::vector<bool> failed_;  // by a hash of the place
};

}  // namespace faiss_aps::test
