#pragma once

#include <absl/strings/str_format.h>
#include <faiss/impl/FaissException.h>

namespace faiss_aps {

/// Throws a FaissException. A message says what happened, what is valid, and the way out.
template <class... Args>
[[noreturn]] void fail(const absl::FormatSpec<Args...>& format, const Args&... args) {
  throw faiss::FaissException(absl::StrFormat(format, args...));
}

}  // namespace faiss_aps
