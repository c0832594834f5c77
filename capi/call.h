// The boundary that every C call crosses: exceptions become statuses, and handles become objects.
#pragma once

#include <absl/functional/function_ref.h>
#include <faiss/Index.h>

#include <memory>

#include "api/support.h"
#include "faiss_aps/faiss_aps_c.h"

namespace faiss_aps::capi {

/// Runs `work` under the call's cancellation, and reports what it throws.
int guarded(FaissApsCall* call, absl::FunctionRef<void()> work);

template <class T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) fail("`%s` is a null pointer", name);
  return pointer;
}

/// An output for a handle, which stays null if the call fails.
template <class Handle>
Handle*& cleared(Handle** out) {
  return *required(out, "out") = nullptr;
}

inline faiss::Index& unwrap(FaissApsIndex* index) {
  return *reinterpret_cast<faiss::Index*>(required(index, "index"));
}

inline const faiss::Index& unwrap(const FaissApsIndex* index) {
  return *reinterpret_cast<const faiss::Index*>(required(index, "index"));
}

inline FaissApsIndex* wrap(faiss::Index* index) { return reinterpret_cast<FaissApsIndex*>(index); }

/// Throws unless `x` can be n rows of `width` numbers.
void check_rows(int64_t n, const void* x, int64_t width, const char* name);

}  // namespace faiss_aps::capi
