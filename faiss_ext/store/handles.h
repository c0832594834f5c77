// Names of 32 bits that vectors keep while they live, through other writes and maintenance.
#pragma once

#include <vector>

#include "faiss_ext/runtime/lock.h"
#include "faiss_ext/store/listener.h"

namespace faiss_aps {

using Handle = uint32_t;

/// Takes 12 bytes for each vector, so a store keeps none until it is asked to: see
/// ListStore::subscribe(). A list that is edited from outside gets new handles.
class Handles final : public StoreListener {
 public:
  explicit Handles(const ListIds& ids) : ids_(ids) {}

  Handle at(Position position) const { return lists_[ids_.id(position.list)][position.offset]; }
  Position find(Handle handle) const {
    return {ids_.number(places_[handle].list), places_[handle].offset};
  }

  void opened(const ListView& /*list*/) override { lists_.resize(ids_.limit()); }

  void appended(const ListView& list, size_t first) override {
    const MutexLock lock(mutex_);
    std::vector<Handle>& own = lists_[list.id];
    for (; own.size() > first; own.pop_back()) release(own.back());
    while (own.size() < list.size) {
      if (free_ == places_.size()) places_.push_back({.offset = free_ + 1});
      own.push_back(free_);
      free_ = places_[free_].offset;
      put(own.back(), list.id, own.size() - 1);
    }
  }

  void erasing(const ListView& list, size_t offset) override {
    const MutexLock lock(mutex_);
    std::vector<Handle>& own = lists_[list.id];
    const Handle gone = own[offset];
    put(own.back(), list.id, offset);
    own.pop_back();
    release(gone);
  }

  void moved(Position from, Position to) override {
    const Handle spare = at(to);
    put(at(from), ids_.id(to.list), to.offset);
    put(spare, ids_.id(from.list), from.offset);
  }

 private:
  struct Place {
    ListId list;
    uint32_t offset;  // of a free handle: the next free one
  };

  void put(Handle handle, ListId list, uint32_t offset) {
    lists_[list][offset] = handle;
    places_[handle] = {list, offset};
  }
  void release(Handle handle) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    places_[handle].offset = std::exchange(free_, handle);
  }

  const ListIds& ids_;
  std::vector<std::vector<Handle>> lists_;
  std::vector<Place> places_;  // grows only under mutex_, and nobody reads it during a write
  Handle free_ ABSL_GUARDED_BY(mutex_) = 0;
  Mutex mutex_;  // among concurrent calls of appended()
};

}  // namespace faiss_aps
