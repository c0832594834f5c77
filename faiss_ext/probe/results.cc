#include "faiss_ext/probe/results.h"

#include <boost/sort/pdqsort/pdqsort.hpp>

namespace faiss_aps::probe {

std::span<const Neighbour> Results::sort() {
  // Ties are rare, so the test for one is the only branch, and it is foreseen.
  boost::sort::pdqsort_branchless(heap_.begin(), heap_.end(),
                                  [](const Neighbour& a, const Neighbour& b) {
                                    if (a.distance == b.distance) [[unlikely]]
                                      return a < b;
                                    return a.distance < b.distance;
                                  });
  return held().first(answers());
}

}  // namespace faiss_aps::probe
