#include "faiss_ext/index/ids.h"

#include <faiss/IndexIDMap.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <numeric>

#include "faiss_ext/error.h"

namespace faiss_aps {
namespace {

// Reads `field` of `model` from an object of its type that may begin at `start`. There may be no
// memory there, so the kernel does the reading. Returns 0 or an errno.
template <class Object, class Field>
int peek(const void* start, const Object& model, Field& field) {
  const ptrdiff_t offset = reinterpret_cast<char*>(&field) - reinterpret_cast<const char*>(&model);
  constexpr size_t kBytes = sizeof(int64_t);
  const iovec to{static_cast<void*>(&field), kBytes};
  const iovec from{const_cast<char*>(static_cast<const char*>(start)) + offset, kBytes};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 ? errno : 0;
}

}  // namespace

std::vector<faiss::idx_t> IdPolicy::automatic(const faiss::IndexIVF& ivf, size_t n) const {
  const bool dense = are_positions || ivf.direct_map.type == faiss::DirectMap::Array;
  const faiss::idx_t first = dense ? ivf.ntotal : next;
  if (static_cast<size_t>(INT64_MAX - first) < n)
    fail("there are no automatic ids left after %d: use add_with_ids", first);
  std::vector<faiss::idx_t> ids(n);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

// FAISS does not tell an index that it is wrapped. But a map's selector refers to the map's own
// table, so before that table stand the map's count, and a pointer to an index with the same count.
bool is_from_id_map(const faiss::IDSelector& selector, const faiss::Index& inner) {
  const auto* translated = dynamic_cast<const faiss::IDSelectorTranslated*>(&selector);
  if (translated == nullptr || std::ssize(translated->id_map) != inner.ntotal) return false;
  faiss::IndexIDMap map;
  const char* start = reinterpret_cast<const char*>(&translated->id_map) -
                      (reinterpret_cast<char*>(&map.id_map) - reinterpret_cast<char*>(&map));
  // Where the call is forbidden, a map is by far the likelier maker.
  if (const int error = peek(start, map, map.ntotal)) return error != EFAULT;
  return map.ntotal == inner.ntotal && peek(start, map, map.index) == 0 &&
         peek(map.index, map, map.ntotal) == 0 && map.ntotal == inner.ntotal;
}

}  // namespace faiss_aps
