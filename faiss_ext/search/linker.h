// Chooses links. It only reads the index, so searches can go on meanwhile.
//
// A vector links to those of its nearest neighbours that no nearer link stands in for (Jayaram
// Subramanya et al., 2019), and each of those is offered the link back.
#pragma once

#include <vector>

#include "faiss_ext/search/searcher.h"

namespace faiss_aps {

/// What Graph::set_links takes.
struct Node {
  Handle vector = 0;
  size_t firm = 0;
  std::vector<Handle> links;
};

/// The new links of these vectors, and of those that are to link back to them.
std::vector<Node> plan_links(const ListStore& store, SearcherPool& searchers,
                             probe::Controller& controller, std::span<const Handle> vectors);

}  // namespace faiss_aps
