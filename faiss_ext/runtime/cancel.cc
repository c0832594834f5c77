#include "faiss_aps/cancel.h"

#include <utility>

namespace faiss_aps {
namespace {

CancelScope*& innermost() {
  thread_local CancelScope* scope = nullptr;
  return scope;
}

}  // namespace

CancelScope::CancelScope(std::function<bool()> cancelled)
    : cancelled_(std::move(cancelled)), outer_(std::exchange(innermost(), this)) {}

CancelScope::~CancelScope() { innermost() = outer_; }

void CancelScope::check() {
  CancelScope* scope = innermost();
  if (scope == nullptr || !scope->cancelled_) return;
  scope->fired_ = scope->fired_ || scope->cancelled_();
  if (scope->fired_) throw Cancelled();
}

}  // namespace faiss_aps
