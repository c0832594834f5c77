// Our sections of an index file. docs/file-format.md specifies them.
#pragma once

#include <faiss/impl/io.h>

#include <span>

#include "faiss_ext/io/saved_state.h"

namespace faiss_aps {

/// `originals` may be null.
void write_sections(faiss::IOWriter& out, const SavedState& state, const Originals* originals);
/// With `mapped`, the originals stay in the reader's file, if it has one.
SavedState read_sections(faiss::IOReader& in, size_t d, bool mapped);

/// The two that are CBOR. Decoding throws unless a search could safely use the state.
std::vector<uint8_t> encode_state(const CoreState& state);
std::vector<uint8_t> encode_state(const MaintainerState& state);
CoreState decode_core(std::span<const uint8_t> bytes);
MaintainerState decode_maintainer(std::span<const uint8_t> bytes);

/// The two sections of an index with links.
void write_links(faiss::IOWriter& out, const SavedLinks& links);
SavedLinks read_links(faiss::IOReader& in);

}  // namespace faiss_aps
