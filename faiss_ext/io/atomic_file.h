#pragma once

#include <absl/functional/function_ref.h>
#include <faiss/impl/io.h>

#include <string>

namespace faiss_aps {

/// Replaces the file at `path` by what `write` gives: beside it, synced, then renamed. If anything
/// fails, the old file stays. A symbolic link is followed, and the owner and permissions are kept.
void replace_file(const std::string& path, absl::FunctionRef<void(faiss::IOWriter&)> write);

}  // namespace faiss_aps
