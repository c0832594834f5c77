#pragma once

#include <absl/strings/str_format.h>

#include <stdexcept>
#include <string>

#include "api/text.h"

namespace faiss_aps::sqlite {

/// Ends the statement with one of SQLite's result codes.
struct Error : std::runtime_error {
  int code;

  Error(int result_code, const std::string& message) : runtime_error(message), code(result_code) {}
};

/// Refuses a user's argument. A message says what happened, what is valid, and the way out.
template <class... Args>
[[noreturn]] void refuse(const absl::FormatSpec<Args...>& format, const Args&... args) {
  throw std::invalid_argument(format_text(format, args...));
}

}  // namespace faiss_aps::sqlite
