#pragma once

#include <algorithm>
#include <memory>

#include "faiss_ext/store/list_store.h"
#include "faiss_ext/store/originals.h"

namespace faiss_aps {

/// A reader whose estimates are the codes' distances, and whose distances are the originals'. Its
/// standard errors are right only in proportion: calibration finds their scale.
std::unique_ptr<ListReader> make_reranking_reader(const ListStore& store);

}  // namespace faiss_aps
