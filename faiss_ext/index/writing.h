// The calls that change an index. Each changes all that it was asked to, or nothing.
#pragma once

#include "faiss_ext/index/core.h"
#include "faiss_ext/store/list_editor.h"

namespace faiss_aps::writing {

void train(Core& core, idx_t n, const float* x);
/// `ids` and `lists` may be null.
void add(Core& core, idx_t n, const float* x, const idx_t* ids, const idx_t* lists = nullptr);
void add_codes(Core& core, idx_t n, const uint8_t* codes, const idx_t* ids);
size_t remove(Core& core, const faiss::IDSelector& selector);
/// With `must_exist`, an id that is not in the index is an error. Otherwise it is added.
void update(Core& core, idx_t n, const idx_t* ids, const float* x, bool must_exist);
void reset(Core& core);

void check_merge(const Core& core, const faiss::Index& other, const std::type_info& stock_type);
void merge(Core& core, faiss::IndexIVF& other, idx_t add_id);

/// See ListEditor::reshape().
std::vector<ListId> reshape(Core& core, const Reshape& change);

}  // namespace faiss_aps::writing
