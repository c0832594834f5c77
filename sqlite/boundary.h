// Where exceptions become SQLite's result codes.
#pragma once

#include <new>

#include "sqlite/error.h"
#include "sqlite/statement.h"

namespace faiss_aps::sqlite {

/// Runs `work`. If that throws, replaces `message` by one that SQLite will free.
template <class Work>
int guarded(char*& message, Work work) noexcept {
  const auto report = [&message](int code, const char* text) {
    sqlite3_free(message);
    message = sqlite3_mprintf("%s", text);
    return code;
  };
  try {
    work();
    return SQLITE_OK;
  } catch (const Error& error) {
    return report(error.code, error.what());
  } catch (const std::bad_alloc&) {
    return SQLITE_NOMEM;
  } catch (const std::exception& error) {
    return report(SQLITE_ERROR, error.what());
  }
}

}  // namespace faiss_aps::sqlite
