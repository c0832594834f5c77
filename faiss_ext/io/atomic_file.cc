#include "faiss_ext/io/atomic_file.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <system_error>

#include "faiss_ext/error.h"

namespace faiss_aps {
namespace {

// Lets the disk begin on what is written, which leaves less for the sync at the end.
struct EagerWriter : faiss::FileIOWriter {
  using FileIOWriter::FileIOWriter;

  size_t operator()(const void* data, size_t size, size_t items) override {
    constexpr size_t kStretch = size_t{4} << 20;
    const size_t written = FileIOWriter::operator()(data, size, items);
    unsent += size * written;
    if (unsent >= kStretch) {
      sync_file_range(fileno(f), 0, 0, SYNC_FILE_RANGE_WRITE);  // The sync reports any failure.
      unsent = 0;
    }
    return written;
  }

  size_t unsent = 0;
};

}  // namespace

void replace_file(const std::string& path, absl::FunctionRef<void(faiss::IOWriter&)> write) {
  const auto check = [&](bool done, const char* step) {
    if (!done)
      fail("cannot save \"%s\": %s failed: %s", path, step, std::generic_category().message(errno));
  };
  const auto fill = [&](FILE* file) {
    EagerWriter writer(file);
    writer.name = path;
    write(writer);
    check(std::fflush(file) == 0, "writing");
  };
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {  // A pipe or a device cannot be replaced.
    FILE* file = std::fopen(path.c_str(), "wbe");
    check(file != nullptr, "opening it");
    const absl::Cleanup close_file = [file] { std::fclose(file); };
    fill(file);
    return;
  }

  const std::filesystem::path target =
      exists ? std::filesystem::canonical(path) : std::filesystem::path(path);
  const std::filesystem::path folder = target.has_parent_path() ? target.parent_path() : ".";
  const std::filesystem::path draft =
      folder / absl::StrCat(".faiss-aps-", getpid(), "-", std::random_device()(), ".tmp");
  FILE* file = std::fopen(draft.c_str(), "wbxe");
  check(file != nullptr, "creating a file in its folder");
  const absl::Cleanup discard = [&] {
    std::fclose(file);
    unlink(draft.c_str());  // It is gone already if all went well.
  };
  check(!exists || fchmod(fileno(file), old.st_mode & ALLPERMS) == 0, "copying its permissions");
  fill(file);
  check(fsync(fileno(file)) == 0, "syncing");
  check(std::rename(draft.c_str(), target.c_str()) == 0, "renaming");
  // The new file is whole either way; this only hastens the rename to the disk.
  if (const int handle = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); handle >= 0) {
    fsync(handle);
    close(handle);
  }
}

}  // namespace faiss_aps
