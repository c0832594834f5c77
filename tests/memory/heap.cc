#include "tests/memory/heap.h"

#include <absl/cleanup/cleanup.h>
#include <absl/hash/hash.h>
#include <execinfo.h>
#include <malloc.h>
#include <omp.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <new>

namespace faiss_aps::test {
namespace {

struct Meter {
  HeapUse use;
  size_t cap;
  ptrdiff_t held = 0;
};

thread_local Meter* meter = nullptr;
thread_local std::vector<bool>* failed_places = nullptr;

bool is_new_place() {
  // FAISS allocates inside OpenMP regions, and an exception that leaves one ends the process.
  if (failed_places == nullptr || omp_get_level() > 0) return false;
  std::array<void*, 5> calls{};
  backtrace(calls.data(), calls.size());
  auto failed = (*failed_places)[absl::HashOf(calls) % failed_places->size()];
  if (failed) return false;
  failed = true;
  failed_places = nullptr;
  return true;
}

void* allocate(size_t size) {
  if (is_new_place()) throw std::bad_alloc();
  if (meter != nullptr && size + std::max<ptrdiff_t>(meter->held, 0) > meter->cap)
    throw std::bad_alloc();
  void* block = std::malloc(size);
  if (block == nullptr) throw std::bad_alloc();
  if (meter != nullptr) {
    meter->use.allocated += size;
    meter->held += static_cast<ptrdiff_t>(malloc_usable_size(block));
    meter->use.peak = std::max(static_cast<ptrdiff_t>(meter->use.peak), meter->held);
  }
  return block;
}

void release(void* block) {
  if (meter != nullptr) meter->held -= static_cast<ptrdiff_t>(malloc_usable_size(block));
  std::free(block);
}

}  // namespace

HeapUse measure_heap(absl::FunctionRef<void()> work, size_t cap) {
  Meter own{.cap = cap};
  meter = &own;
  const absl::Cleanup stop = [] { meter = nullptr; };
  work();
  return own.use;
}

AllocationFaults::AllocationFaults() : failed_(size_t{1} << 24) {}

bool AllocationFaults::run(absl::FunctionRef<void()> work) {
  failed_places = &failed_;
  const absl::Cleanup stop = [] { failed_places = nullptr; };
  work();
  return failed_places == nullptr;
}

}  // namespace faiss_aps::test

void* operator new(size_t size) { return faiss_aps::test::allocate(size); }
void operator delete(void* block) noexcept { faiss_aps::test::release(block); }
void operator delete(void* block, size_t /*size*/) noexcept { faiss_aps::test::release(block); }
