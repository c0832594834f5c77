// For LD_PRELOAD: stands in front of FAISS's factory, cloner, writers and readers. Every child
// process inherits it, so it needs no library but C's.
#include <dlfcn.h>
#include <faiss/clone_index.h>
#include <faiss/index_factory.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <string>

#include "capi/preload/hooks.h"

namespace {

using faiss_aps::preload::Hooks;

// Python loads FAISS privately, where only the library that calls it can see it.
void* seen_by(const void* caller, const char* symbol) {
  if (void* found = dlsym(RTLD_NEXT, symbol)) return found;
  Dl_info info{};
  if (dladdr(caller, &info) == 0) return nullptr;
  void* library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  return library != nullptr ? dlsym(library, symbol) : nullptr;
}

// FAISS has no stable ABI. The hooks must share the program's library, at the version they know.
bool is_our_faiss(const void* caller) {
  constexpr const char* kGetVersion = "_ZN5faiss11get_versionB5cxx11Ev";
  void* library = dlopen(FAISS_SONAME, RTLD_LAZY | RTLD_NOLOAD);
  void* get_version = seen_by(caller, kGetVersion);
  if (library == nullptr || get_version == nullptr || get_version != dlsym(library, kGetVersion))
    return false;
  const std::string version = reinterpret_cast<std::string (*)()>(get_version)();
  return std::strcmp(version.c_str(), FAISS_VERSION) == 0;
}

// Null, after one warning, if they cannot be used.
const Hooks* hooks_for(const void* caller) {
  static std::atomic_flag warned;
  const char* why = "the program's FAISS is not " FAISS_SONAME " " FAISS_VERSION;
  if (is_our_faiss(caller)) {
    if (void* library = dlopen(HOOKS_LIBRARY, RTLD_NOW))
      return static_cast<const Hooks*>(dlsym(library, "faiss_aps_preload_hooks"));
    why = dlerror();
  }
  if (!warned.test_and_set()) std::fprintf(stderr, "faiss-aps is off: %s\n", why);
  return nullptr;
}

// Null if the call is not ours to answer.
const Hooks* answering(const void* caller) {
  const Hooks* hooks = hooks_for(caller);
  return hooks != nullptr && !hooks->is_inside(caller) ? hooks : nullptr;
}

// FAISS's function, which `self` stands in front of.
template <class Function>
Function* behind(Function* self, const void* caller) {
  Dl_info info{};
  dladdr(reinterpret_cast<const void*>(self), &info);
  return reinterpret_cast<Function*>(seen_by(caller, info.dli_sname));
}

// The function that should answer a call of `self` from `caller`.
template <class Function>
Function* choose(Function* Hooks::* hook, Function* self, const void* caller) {
  const Hooks* hooks = answering(caller);
  return hooks != nullptr ? hooks->*hook : behind(self, caller);
}

}  // namespace

#define STAND_IN(hook, self) choose(&Hooks::hook, self, __builtin_return_address(0))

namespace faiss {

Index* index_factory(int d, const char* description, MetricType metric) {
  return STAND_IN(index_factory, index_factory)(d, description, metric);
}

// Its form from FAISS 1.12. An index that does not own its lists is left to FAISS.
Index* index_factory(int d, const char* description, MetricType metric, bool own_invlists) {
  const void* caller = __builtin_return_address(0);
  if (const Hooks* hooks = own_invlists ? answering(caller) : nullptr)
    return hooks->index_factory(d, description, metric);
  return behind<Index*(int, const char*, MetricType, bool)>(index_factory, caller)(
      d, description, metric, own_invlists);
}

Index* clone_index(const Index* index) { return STAND_IN(clone_index, clone_index)(index); }

void write_index(const Index* idx, const char* fname, int io_flags) {
  STAND_IN(write_path, write_index)(idx, fname, io_flags);
}

void write_index(const Index* idx, FILE* f, int io_flags) {
  STAND_IN(write_file, write_index)(idx, f, io_flags);
}

void write_index(const Index* idx, IOWriter* writer, int io_flags) {
  STAND_IN(write_stream, write_index)(idx, writer, io_flags);
}

Index* read_index(const char* fname, int io_flags) {
  return STAND_IN(read_path, read_index)(fname, io_flags);
}

Index* read_index(FILE* f, int io_flags) { return STAND_IN(read_file, read_index)(f, io_flags); }

Index* read_index(IOReader* reader, int io_flags) {
  return STAND_IN(read_stream, read_index)(reader, io_flags);
}

}  // namespace faiss
