// A growable range of memory, which can be backed by a file so that it need not all be resident.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace faiss_aps {

class Mapping {
 public:
  /// Plain memory.
  Mapping() = default;

  /// Backed by a nameless file in `folder`, which goes when the mapping does.
  static Mapping in_folder(const std::string& folder);

  /// A read-only part of an open file.
  static Mapping of_file(int descriptor, uint64_t offset, size_t size);

  Mapping(Mapping&& other) noexcept { swap(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    swap(other);
    return *this;
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  uint8_t* data() const { return base_ + skip_; }
  size_t size() const { return size_ - skip_; }
  bool in_memory() const { return descriptor_ < 0 && !read_only_; }
  bool read_only() const { return read_only_; }

  /// Moves to a file of its own if another process may have this one, as after a fork.
  void unshare();
  /// Keeps the contents that fit; the address may change. Throws if the memory or disk is full.
  void resize(size_t size);
  /// Makes it at least so large, with an eighth to spare. Pages take memory once they are written.
  void grow_to(size_t size) {
    if (size > size_) resize(size + size / 8);
  }

 private:
  void swap(Mapping& other) noexcept;

  uint8_t* base_ = nullptr;
  size_t size_ = 0;
  size_t skip_ = 0;  // from the start of a page
  int descriptor_ = -1;
  std::string folder_;  // of the nameless file
  uint32_t forks_ = 0;  // before it was made
  bool read_only_ = false;
};

}  // namespace faiss_aps
