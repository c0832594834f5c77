// Quake's cost model (Mohoney et al., OSDI 2025). A query costs the sum over lists of
// access * lambda(size), plus routing. A delta is in microseconds per query; below zero is a gain.
#pragma once

#include <cstddef>
#include <span>

#include "faiss_aps/maintenance.h"

namespace faiss_aps::maintenance {

/// What the model knows of a list.
struct Load {
  double size;
  double access;  ///< the share of queries that read the list
};

/// For `ways` equal children, where each halving leaves a child `alpha` of its parent's queries.
double split_delta(const LatencyTable& latency, Load list, double ways, double alpha);

/// The alpha at which `ways` equal children cost `ratio` times what their parent does to scan.
double alpha_of(const LatencyTable& latency, double size, double ways, double ratio);

/// A list that takes vectors in a merge.
struct Receiver {
  Load before;
  Load gained;
};

double merge_delta(const LatencyTable& latency, Load list, std::span<const Receiver> receivers);

/// An action must gain this much, so that none is undone by its opposite.
inline double min_gain(const LatencyTable& latency) { return latency.per_list / 3; }

}  // namespace faiss_aps::maintenance
