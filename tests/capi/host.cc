// A C++ host that uses its own runtime before and after it loads ours.
#include <dlfcn.h>
#include <faiss_aps/faiss_aps_c.h>

#include <cstdio>
#include <regex>
#include <sstream>
#include <stdexcept>
#include <string>

namespace {

bool runtime_works() {
  std::ostringstream text;
  text << 2.5;
  try {
    throw std::runtime_error(text.str());
  } catch (const std::exception& error) {
    return std::regex_match(error.what(), std::regex("[0-9]\\.5"));
  }
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): that fails the test, as it should
int main(int argc, char** argv) {
  if (argc != 2 || !runtime_works()) return 1;
  void* library = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) return std::puts(dlerror());
  auto* const factory = reinterpret_cast<decltype(&faiss_aps_index_factory)>(
      dlsym(library, "faiss_aps_index_factory"));
  FaissApsCall call{};
  FaissApsIndex* index = nullptr;
  if (factory(&index, 8, "Nonsense", FAISS_APS_METRIC_L2, &call) != FAISS_APS_ERROR) return 2;
  if (factory(&index, 8, "IVF16,PQ4,APS", FAISS_APS_METRIC_L2, &call) != FAISS_APS_OK) return 3;
  dlclose(library);
  return runtime_works() ? 0 : 4;
}
