// faiss-aps: FAISS IVF indexes that take a recall target. This header brings in all the others.
//
// The functions here stand in for FAISS's of the same name. Errors are faiss::FaissException.
// "Wrappers" are id maps, transforms, refinement, shards and replicas.
#pragma once

#include <faiss/Index.h>
#include <faiss/impl/FaissException.h>
#include <faiss/impl/io.h>
#include <faiss/index_io.h>

#include <vector>

#include "faiss_aps/adaptive.h"
#include "faiss_aps/cancel.h"
#include "faiss_aps/geometry.h"
#include "faiss_aps/index_ivf_flat_aps.h"
#include "faiss_aps/index_ivf_pq_aps.h"
#include "faiss_aps/maintenance.h"
#include "faiss_aps/statistics.h"

namespace faiss_aps {

/// FAISS's factory, with the token "APS" or, for example, "APS0.9": "IVF4096,APS" or
/// "IVF4096,PQ32,APS". After it, "Rerank", "Rerank(SQfp16)" or "Rerank(SQ8)" keeps the originals.
/// The prefix "Maintain," puts the IVF index in an IndexMaintained: "Maintain,IVF,APS".
faiss::Index* index_factory(int d, const char* description,
                            faiss::MetricType metric = faiss::METRIC_L2);

/// Gives a recall target to the IVF indexes in `stock`, which may be wrapped. Nothing is retrained
/// and no list is copied. Takes ownership of `stock`, unless it throws. An `nprobe` above 1 stays,
/// as a floor.
faiss::Index* upgrade(faiss::Index* stock);

/// Writes a file that plain FAISS can read too. `path` is replaced atomically, or left as it was.
void write_index(const faiss::Index* index, const char* path);
void write_index(const faiss::Index* index, faiss::IOWriter* writer);

/// Reads our files and stock ones. A reader is read to its end.
faiss::Index* read_index(const char* path, int io_flags = 0);
faiss::Index* read_index(faiss::IOReader* reader, int io_flags = 0);

faiss::Index* clone_index(const faiss::Index* index);

/// Sets the target of every index inside the wrappers. Throws, and sets none, if one cannot take
/// it.
void set_recall_target(faiss::Index* index, float target);
float get_recall_target(const faiss::Index* index);

/// Adaptive::calibrate() through wrappers, whose transforms are applied to the queries.
void calibrate(faiss::Index* index, idx_t n, const float* queries);

/// Adaptive::statistics() through wrappers. Throws for shards: ask each one.
Statistics statistics(const faiss::Index* index, std::optional<std::string_view> label = {});

/// Finishes the pending work of the IndexMaintained inside the wrappers. Throws if there is none.
MaintenanceReport maintain(faiss::Index* index, const MaintainOptions& options = {});

/// The indexes with a recall target inside the wrappers, for their other settings.
std::vector<Adaptive*> find_adaptive(faiss::Index* index);

}  // namespace faiss_aps
