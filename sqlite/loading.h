// Between an index in memory and the tables: building, loading and saving.
#pragma once

#include <cstdint>
#include <span>

#include "sqlite/call.h"
#include "sqlite/options.h"
#include "sqlite/store.h"

namespace faiss_aps::sqlite {

Index empty_index(const Options& options);

/// Trains a new index on all rows.
Index build_index(Store& store, const Options& options);

/// The index as it was saved. Null if that is damaged, since the rows can give a new one.
Index load_index(Store& store, const Options& options, SavedForm form);

/// Brings these rows of the index up to date, whatever happened to them.
void refresh_rows(FaissApsIndex* index, Store& store, const Options& options,
                  std::span<const int64_t> ids);

/// Appends the index to an empty table of chunks.
SavedForm save_index(const FaissApsIndex* index, Store& store);

}  // namespace faiss_aps::sqlite
