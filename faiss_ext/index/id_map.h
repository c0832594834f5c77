// Recognises a removal that comes through a faiss::IndexIDMap, which expects ids to be renumbered.
#pragma once

#include <faiss/Index.h>
#include <faiss/impl/IDSelector.h>

namespace faiss_aps {

/// Whether an IndexIDMap round `inner` made this selector, and not the caller.
bool is_from_id_map(const faiss::IDSelector& selector, const faiss::Index& inner);

}  // namespace faiss_aps
