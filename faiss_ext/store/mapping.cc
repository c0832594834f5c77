#include "faiss_ext/store/mapping.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <tuple>
#include <utility>

#include "faiss_ext/error.h"
#include "faiss_ext/runtime/fork.h"

namespace faiss_aps {
namespace {

uint8_t* checked(void* address, size_t size) {
  if (address == MAP_FAILED)
    fail("cannot map %d bytes: %s", size, std::generic_category().message(errno));
  return static_cast<uint8_t*>(address);
}

}  // namespace

Mapping Mapping::in_folder(const std::string& folder) {
  std::string path = folder + "/.faiss-aps-XXXXXX";
  Mapping made;
  made.forks_ = fork_count();
  made.descriptor_ = mkostemp(path.data(), O_CLOEXEC);
  if (made.descriptor_ < 0)
    fail("cannot create a file in \"%s\": %s", folder, std::generic_category().message(errno));
  unlink(path.c_str());
  made.folder_ = std::filesystem::absolute(folder);
  return made;
}

Mapping Mapping::of_file(int descriptor, uint64_t offset, size_t size) {
  Mapping made;
  made.read_only_ = true;
  if (size == 0) return made;
  const size_t skip = offset % sysconf(_SC_PAGESIZE);
  made.base_ = checked(mmap(nullptr, skip + size, PROT_READ, MAP_SHARED, descriptor,
                            static_cast<off_t>(offset - skip)),
                       size);
  made.skip_ = skip;
  made.size_ = skip + size;
  madvise(made.base_, made.size_, MADV_RANDOM);
  return made;
}

Mapping::~Mapping() {
  if (base_ != nullptr) munmap(base_, size_);
  if (descriptor_ >= 0) close(descriptor_);
}

void Mapping::swap(Mapping& other) noexcept {
  std::swap(base_, other.base_);
  std::swap(size_, other.size_);
  std::swap(skip_, other.skip_);
  std::swap(descriptor_, other.descriptor_);
  std::swap(folder_, other.folder_);
  std::swap(forks_, other.forks_);
  std::swap(read_only_, other.read_only_);
}

void Mapping::unshare() {
  if (descriptor_ < 0 || forks_ == fork_count()) return;
  Mapping own = in_folder(folder_);
  own.resize(size_);
  std::copy_n(base_, size_, own.base_);
  swap(own);
}

void Mapping::resize(size_t size) {
  size = std::max<size_t>(size, 1);
  // Claiming the blocks now turns a full disk into an error here, and not a signal later.
  if (const int error = descriptor_ >= 0 && size > size_
                            ? posix_fallocate(descriptor_, 0, static_cast<off_t>(size))
                            : 0) {
    fail("cannot grow the file of original vectors to %d bytes: %s", size,
         std::generic_category().message(error));
  }
  const int kind = descriptor_ >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
  base_ =
      checked(base_ == nullptr ? mmap(nullptr, size, PROT_READ | PROT_WRITE, kind, descriptor_, 0)
                               : mremap(base_, size_, size, MREMAP_MAYMOVE),
              size);
  if (descriptor_ >= 0 && size < size_)
    std::ignore = ftruncate(descriptor_, static_cast<off_t>(size));
  size_ = size;
  madvise(base_, size_, descriptor_ >= 0 ? MADV_RANDOM : MADV_HUGEPAGE);  // Reads are scattered.
}

}  // namespace faiss_aps
