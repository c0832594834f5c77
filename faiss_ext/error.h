#pragma once

#include <faiss/impl/FaissException.h>

#include "faiss_ext/format_text.h"

namespace faiss_aps {

/// Throws a FaissException. A message says what happened, what is valid, and the way out.
template <class... Args>
[[noreturn]] void fail(const absl::FormatSpec<Args...>& format, const Args&... args) {
  throw faiss::FaissException(format_text(format, args...));
}

}  // namespace faiss_aps
