#include "faiss_ext/io/atomic_file.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <random>
#include <string_view>
#include <system_error>

#include "faiss_ext/error.h"

namespace faiss_aps {
namespace {

namespace fs = std::filesystem;

// Other releases may be saving to an unlocked ".faiss-aps-PID-N.tmp", which this must not match.
constexpr std::string_view kDraftPrefix = ".faiss-aps-draft-";
constexpr std::string_view kDraftSuffix = ".tmp";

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

// A save holds a lock on its draft, so one that can be locked was left by a killed process.
void remove_stale_drafts(DIR* folder) {
  while (const dirent* entry = readdir(folder)) {
    const std::string_view name = entry->d_name;
    if (!name.starts_with(kDraftPrefix) || !name.ends_with(kDraftSuffix)) continue;
    const int draft = openat(dirfd(folder), entry->d_name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (draft < 0) continue;
    if (flock(draft, LOCK_SH | LOCK_NB) == 0) unlinkat(dirfd(folder), entry->d_name, 0);
    close(draft);
  }
}

// Creates and locks a draft. Where the file system allows, it has no name until it is whole.
int create_draft(const fs::path& draft, mode_t mode) {
  constexpr int kFlags = O_WRONLY | O_CLOEXEC;
  const bool can_link = access("/proc/self/fd", X_OK) == 0;
  int file = can_link ? open(draft.parent_path().c_str(), kFlags | O_TMPFILE, mode) : -1;
  const bool named = file < 0;
  if (named) file = open(draft.c_str(), kFlags | O_CREAT | O_EXCL, mode);
  if (file < 0) return file;
  flock(file, LOCK_EX);
  if (!named || access(draft.c_str(), F_OK) == 0) return file;
  close(file);  // Another save removed it before it was locked.
  return create_draft(draft, mode);
}

// Only root can give a file away. Others may take over a file that they are allowed to write.
bool copy_access(const char* path, const struct stat& old, int file) {
  if (fchown(file, old.st_uid, old.st_gid) != 0) {
    if (old.st_uid != geteuid() && eaccess(path, W_OK) != 0) return false;
    std::ignore = fchown(file, geteuid(), old.st_gid);
  }
  // Without its access control list, the old mode would give the group the rights of the mask.
  constexpr const char* kAcl = "system.posix_acl_access";
  std::string acl(std::max<ssize_t>(getxattr(path, kAcl, nullptr, 0), 0), 0);
  if (!acl.empty() && (getxattr(path, kAcl, acl.data(), acl.size()) < 0 ||
                       fsetxattr(file, kAcl, acl.data(), acl.size(), 0) != 0))
    return false;
  return fchmod(file, old.st_mode & ALLPERMS) == 0;
}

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
  check(exists || errno == ENOENT, "finding it");

  fs::path target = fs::absolute(path);
  while (fs::is_symlink(target)) target = target.parent_path() / fs::read_symlink(target);
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(target.parent_path().c_str()), closedir);
  if (folder) remove_stale_drafts(folder.get());
  const fs::path draft = target.parent_path() / absl::StrCat(kDraftPrefix, getpid(), "-",
                                                             std::random_device()(), kDraftSuffix);
  const int handle = create_draft(draft, exists ? S_IRUSR | S_IWUSR : DEFFILEMODE);
  check(handle >= 0, "creating a file in its folder");
  FILE* file = fdopen(handle, "wb");
  const absl::Cleanup discard = [&] {
    unlink(draft.c_str());  // It is gone already if all went well.
    file != nullptr ? std::fclose(file) : close(handle);
  };
  check(file != nullptr, "opening its draft");
  check(!exists || copy_access(path.c_str(), old, handle), "keeping its owner and permissions");
  fill(file);
  check(fsync(handle) == 0, "syncing");
  check(access(draft.c_str(), F_OK) == 0 ||
            linkat(AT_FDCWD, absl::StrCat("/proc/self/fd/", handle).c_str(), AT_FDCWD,
                   draft.c_str(), AT_SYMLINK_FOLLOW) == 0,
        "naming its draft");
  check(std::rename(draft.c_str(), target.c_str()) == 0, "renaming");
  // The new file is whole either way; this only hastens the rename to the disk.
  if (folder) fsync(dirfd(folder.get()));
}

}  // namespace faiss_aps
