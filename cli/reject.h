// How a command fails with a message.
#pragma once

#include <absl/strings/str_format.h>

#include <stdexcept>

namespace faiss_aps::cli {

/// Ends the command. A message says what is wrong, what is valid, and the way out.
template <class... Args>
[[noreturn]] void reject(const absl::FormatSpec<Args...>& format, const Args&... args) {
  throw std::runtime_error(absl::StrFormat(format, args...));
}

}  // namespace faiss_aps::cli
