#include "capi/call.h"

#include <cxxabi.h>

#include <cstdio>
#include <limits>
#include <new>
#include <optional>

#include "faiss_aps/cancel.h"

namespace faiss_aps::capi {

int guarded(FaissApsCall* call, absl::FunctionRef<void()> work) {
  const auto end = [call](int status, const char* message) {
    if (call != nullptr) std::snprintf(call->message, sizeof(call->message), "%s", message);
    return status;
  };
  try {
    std::optional<CancelScope> scope;
    if (call != nullptr && call->cancelled != nullptr)
      scope.emplace([call] { return call->cancelled(call->context) != 0; });
    work();
    if (call != nullptr) call->message[0] = '\0';
    return FAISS_APS_OK;
  } catch (const Cancelled& error) {
    return end(FAISS_APS_CANCELLED, error.what());
  } catch (const faiss::FaissException& error) {
    return end(FAISS_APS_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return end(FAISS_APS_SYSTEM_ERROR, "there is not enough memory");
  } catch (const std::exception& error) {
    return end(FAISS_APS_SYSTEM_ERROR, error.what());
  } catch (const abi::__forced_unwind&) {
    throw;  // This is pthread_cancel at work, and stopping it would abort the process.
  } catch (...) {
    return end(FAISS_APS_UNKNOWN_ERROR, "an exception of an unknown type was thrown");
  }
}

void check_rows(int64_t n, const void* x, int64_t width, const char* name) {
  constexpr int64_t kMaxNumbers = std::numeric_limits<int64_t>::max() / sizeof(int64_t);
  if (n < 0) fail("n is %d, and must not be negative", n);
  if (width > 0 && n > kMaxNumbers / width)
    fail("`%s` cannot have %d rows of %d: no memory is that large", name, n, width);
  if (n > 0) required(x, name);
}

}  // namespace faiss_aps::capi
