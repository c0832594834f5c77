// The C API's handles and statuses, as C++ owners and exceptions.
#pragma once

#include <faiss_aps/faiss_aps_c.h>

#include <exception>
#include <memory>
#include <utility>

#include "sqlite/error.h"
#include "sqlite/store.h"

namespace faiss_aps::sqlite {

template <auto kFree>
struct Free {
  template <class T>
  void operator()(T* handle) const {
    kFree(handle);
  }
};

using Index = std::unique_ptr<FaissApsIndex, Free<faiss_aps_free>>;
using Filter = std::unique_ptr<FaissApsFilter, Free<faiss_aps_filter_free>>;
using Parameters = std::unique_ptr<FaissApsParameters, Free<faiss_aps_parameters_free>>;
using RangeResult = std::unique_ptr<FaissApsRangeResult, Free<faiss_aps_range_result_free>>;
using Report = std::unique_ptr<FaissApsReport, Free<faiss_aps_report_free>>;

/// Makes C calls, and throws if they fail.
class Call {
 public:
  Call() = default;

  /// One that sqlite3_interrupt() cancels.
  explicit Call(Store& store) : store_(&store) {
    call_.context = this;
    call_.cancelled = [](void* context) {
      auto& self = *static_cast<Call*>(context);
      return self.in_callback([&] { return static_cast<int>(self.store_->is_interrupted()); });
    };
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  template <class Function, class... Arguments>
  void operator()(Function function, Arguments... arguments) {
    const int status = function(arguments..., &call_);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    if (status == FAISS_APS_CANCELLED) throw Error(SQLITE_INTERRUPT, "interrupted");
    if (status == FAISS_APS_ERROR) throw std::invalid_argument(call_.message);
    if (status != FAISS_APS_OK) throw Error(SQLITE_ERROR, call_.message);
  }

  /// For a callback: gives -1 if `work` throws, and throws that once the C call is back.
  template <class Work>
  auto in_callback(Work work) noexcept -> decltype(work()) {
    try {
      return work();
    } catch (...) {
      failure_ = std::current_exception();
      return -1;
    }
  }

 private:
  FaissApsCall call_{};
  Store* store_ = nullptr;
  std::exception_ptr failure_;
};

}  // namespace faiss_aps::sqlite
