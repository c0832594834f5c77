// Lists are edited under a flat quantizer. The user's HNSW quantizer is built anew once they rest.
#pragma once

#include <faiss/IndexHNSW.h>

#include "faiss_ext/io/saved_state.h"
#include "faiss_ext/store/list_editor.h"

namespace faiss_aps::maintenance {

/// Remembers how an index's HNSW quantizer was built, if it had one, and builds another like it.
struct GraphRebuild {
  explicit GraphRebuild(const faiss::Index* quantizer) {
    if (const auto* graph = dynamic_cast<const faiss::IndexHNSW*>(quantizer))
      options = {graph->hnsw.nb_neighbors(1), graph->hnsw.efSearch, graph->hnsw.efConstruction};
  }

  bool is_due(const Storage& storage) const {
    return options && dynamic_cast<faiss::IndexHNSW*>(storage.ivf.quantizer) == nullptr &&
           !codes_keep_centroid(storage);
  }

  std::unique_ptr<faiss::Index> build(const Storage& storage) const {
    auto graph = std::make_unique<faiss::IndexHNSWFlat>(storage.ivf.d, options->neighbours,
                                                        storage.ivf.quantizer->metric_type);
    graph->hnsw.efSearch = options->ef_search;
    graph->hnsw.efConstruction = options->ef_construction;
    graph->add(static_cast<idx_t>(storage.ivf.nlist),
               storage.store().centroids().encoding_centroid(0));
    return graph;
  }

  std::optional<GraphOptions> options;
};

}  // namespace faiss_aps::maintenance
