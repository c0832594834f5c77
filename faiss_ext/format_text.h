#pragma once

#include <absl/strings/str_format.h>

#include <string>

namespace faiss_aps {

/// In place of absl::StrFormat, which allocates in a destructor, and so aborts if memory runs out.
template <class... Args>
std::string format_text(const absl::FormatSpec<Args...>& format, const Args&... args) {
  std::string made;
  made.resize(absl::SNPrintF(made.data(), 0, format, args...));
  absl::SNPrintF(made.data(), made.size() + 1, format, args...);
  return made;
}

}  // namespace faiss_aps
