// The frame round a saved index: a stock index, then our sections, then a footer with a checksum
// of everything. docs/file-format.md specifies it.
#pragma once

#include <absl/functional/function_ref.h>
#include <faiss/Index.h>
#include <faiss/impl/io.h>
#include <faiss/index_io.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace faiss_aps {

/// Our files end in this. They also have it at kMarkAt, in a field that FAISS does not use.
inline constexpr std::string_view kMark = "FAISSAPS";
inline constexpr size_t kMarkAt = 16;

/// Writes bytes in full, or throws.
void write_bytes(faiss::IOWriter& writer, const void* data, size_t size);
void read_bytes(faiss::IOReader& reader, void* data, size_t size);

/// A section is its length and then its bytes.
void write_section(faiss::IOWriter& writer, std::span<const uint8_t> bytes);
std::vector<uint8_t> read_section(faiss::IOReader& reader);

using PartWriter = absl::FunctionRef<void(faiss::IOWriter&)>;

void write_envelope(faiss::IOWriter& writer, PartWriter write_stock, PartWriter write_sections);

inline void write_envelope(faiss::IOWriter& writer, const faiss::Index& stock,
                           PartWriter write_sections) {
  write_envelope(
      writer, [&](faiss::IOWriter& out) { faiss::write_index(&stock, &out); }, write_sections);
}

/// Throws, saying that the file uses `what`, which came after the FAISS that we are built with.
[[noreturn]] void refuse_as_newer(const faiss::IOReader& source, std::string_view what);

/// Given the stock index, reads our sections and may replace the index.
using SectionReader = absl::FunctionRef<void(std::unique_ptr<faiss::Index>&, faiss::IOReader&)>;

/// The checksum is verified before FAISS sees a byte. A stock file's sections are not asked for.
std::unique_ptr<faiss::Index> read_envelope(faiss::IOReader& reader, int io_flags,
                                            SectionReader read_sections);

}  // namespace faiss_aps
